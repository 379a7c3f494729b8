"""Finds the pages that an override's pattern matches."""

from collections.abc import Collection, Iterator
from itertools import batched
from typing import Any

from django.db.models import IntegerField, Q, QuerySet
from django.db.models.functions import Coalesce

from recommender.dashboard.context import DashboardContext
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page, Status
from recommender.models.rendered_lists import RenderedLists
from recommender.path_patterns import matches_pattern


class PathIndex:
    """The pages that the user may see, except former paths and those that have never rendered as a page."""

    def __init__(self, dashboard: DashboardContext) -> None:
        rendered_ids = RenderedLists.objects.values("page")
        is_live = Q(status__in=[*RECOMMENDABLE_STATUSES, Status.QUEUED]) | Q(id__in=rendered_ids)
        pages = dashboard.get_visible_pages().filter(is_live, merged_into=None)
        self._dashboard = dashboard
        # The first pattern with a wildcard loads all rows, and the queryset then caches them.
        self._rows = pages.order_by("-visits", "id").values_list("path", "id")

    def iter_page_ids(self, pattern: str) -> Iterator[int]:
        """Yield the ids of the pages that `pattern` applies to, most visited first."""
        if "*" in pattern:
            # A substring test rejects most paths at a tenth of the matcher's cost.
            literal = max(pattern.split("*"), key=len)
            rows = (row for row in self._rows if literal in row[0] and matches_pattern(pattern, row[0]))
        else:
            rows = (row for row in self._rows.filter(id__in=self.query_canonical_ids(pattern)))
        return (page_id for path, page_id in rows if self._dashboard.can_see_path(path))

    def filter_matching(self, patterns: Collection[str]) -> set[str]:
        """Return those of `patterns` that match a visible path. A page's former path is not one."""
        matching = {pattern for pattern in patterns if "*" in pattern and any(self.iter_page_ids(pattern))}
        for batch in batched(filter(self._dashboard.can_see_path, patterns), MAX_PARAMETERS):
            matching.update(path for path, _page_id in self._rows.filter(path__in=batch))
        return matching

    def query_canonical_ids(self, path: str) -> QuerySet[Page, Any]:
        """Select the page at `path` on each site. An override follows its page through a rename."""
        pages = self._dashboard.get_pages(path=path)
        return pages.values_list(Coalesce("merged_into", "id", output_field=IntegerField()))
