"""The EM driver of `fit` and `predict`, and the search for its start."""
