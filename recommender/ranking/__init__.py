"""Stored lists and a history in, scored links out. Imports neither Django nor NumPy."""
