"""A list's heading, which describes the links that it holds and not only the strategy that was asked for."""

from collections.abc import Sequence

from django.utils.translation import gettext_lazy as _

from recommender.serving.links import Link

HEADINGS = {
    "next": _("Recommended pages"),
    # The same text, for a list of another strategy that has fallen back.
    "fallback": _("Recommended pages"),
    "similar": _("Similar to this"),
    "bought_together": _("Frequently bought together"),
    "partly_bought_together": _("Bought together, and more"),
    "trending": _("Trending now"),
    "popular": _("Most popular"),
    "recently_viewed": _("Recently viewed"),
}


def select_heading(strategy: str, links: Sequence[Link]) -> str:
    """Return a key of HEADINGS."""
    if strategy == "bought_together":
        bought_count = sum(link.kind == "bought" for link in links)
        if not bought_count:
            return "fallback"
        return strategy if bought_count == len(links) else "partly_bought_together"
    if strategy in ("popular", "similar") and not any(link.kind == strategy for link in links):
        return "fallback"
    return strategy


def get_heading(strategy: str, links: Sequence[Link]) -> str:
    return str(HEADINGS[select_heading(strategy, links)])
