"""Rank, damp, fill, render. Imports no NumPy or SciPy, so web processes stay small."""
