"""Requests the site anonymously, in process, and records the responses."""
