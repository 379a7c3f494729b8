"""Stored results as CSV."""
