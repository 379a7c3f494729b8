"""The recommendation lists that each page really shows."""

import time
from collections.abc import Mapping

from django.db import models

from recommender.models.base import BaseModel, BaseQuerySet
from recommender.models.pages import Page

QUERIES_HEADER = "recommender-lists"
"""The response header in which the middleware gives the crawler a page's `queries`."""


class RenderedListsQuerySet(BaseQuerySet["RenderedLists"]):
    def store_queries(self, queries_by_page: Mapping[int, str], *, is_fetched: bool = False) -> None:
        now = time.time()
        rows = [
            RenderedLists(page_id=page_id, is_fetched=is_fetched, queries=queries, rendered_at=now)
            # Sorted, so that two writers cannot deadlock.
            for page_id, queries in sorted(queries_by_page.items())
        ]
        self.bulk_create(
            rows,
            update_conflicts=True,
            update_fields=["queries", "rendered_at"],
            unique_fields=["page", "is_fetched"],
        )


class RenderedLists(BaseModel):
    """The lists in a page's latest crawl or page view."""

    # No constraint: a web process writes here while the worker may be purging the page.
    page = models.ForeignKey(
        Page, models.CASCADE, db_constraint=False, db_index=False, related_name="rendered_lists"
    )
    # True for lists that the page loads afterwards, from the JSON endpoint or as an HTML fragment.
    is_fetched = models.BooleanField()
    # A JSON array with the arguments of each list, in page order. Empty if the page has no list.
    queries = models.TextField(blank=True)
    rendered_at = models.FloatField()

    objects = RenderedListsQuerySet.as_manager()  # type: ignore[misc]

    class Meta(BaseModel.Meta):
        constraints = [
            models.UniqueConstraint(fields=["page", "is_fetched"], name="recommender_rendered_lists_page")
        ]
