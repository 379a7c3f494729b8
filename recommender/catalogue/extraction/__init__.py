"""Extracts titles, text, images and links from crawled HTML."""
