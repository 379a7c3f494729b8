"""Hooks for the integrations."""

from django.dispatch import Signal

crawl_finished = Signal()
"""Sent in the worker after each crawl cycle, while it holds the crawl's lease."""

resolving_item_paths = Signal()
"""Sent with the `paths` in some orders. A receiver maps those that stand for another item to its path."""
