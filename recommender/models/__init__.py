from recommender.models import (
    admission,
    analytics,
    imports,
    orders,
    overrides,
    pages,
    rendered_lists,
    runs,
    state,
    visits,
)

__all__ = [
    "admission",
    "analytics",
    "imports",
    "orders",
    "overrides",
    "pages",
    "rendered_lists",
    "runs",
    "state",
    "visits",
]
