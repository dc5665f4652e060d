"""The EM driver of `fit` and `predict`."""
