"""Wagtail support."""
