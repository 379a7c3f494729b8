"""Learns how people move through a Django site and shows each visitor where to go next."""

# Lazy, because Django imports this package before models may be defined.
lazy from recommender.api import recommend, recommend_for
lazy from recommender.catalogue.pages import restore, withdraw
lazy from recommender.conversions import record_conversion
lazy from recommender.explanation import explain
lazy from recommender.serving.instances import instances_for
lazy from recommender.serving.links import Link
lazy from recommender.serving.objects import prefetch_objects

__all__ = [
    "Link",
    "explain",
    "instances_for",
    "prefetch_objects",
    "recommend",
    "recommend_for",
    "record_conversion",
    "restore",
    "withdraw",
]
