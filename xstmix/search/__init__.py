"""The search for a start, on a bounded sample. Plain arrays only."""
