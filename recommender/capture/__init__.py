"""What counts as a page view, and visits from their first view to their stored row."""
