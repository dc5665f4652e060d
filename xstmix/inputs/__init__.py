"""Checks at the door: what users pass in becomes arrays in one fixed form."""
