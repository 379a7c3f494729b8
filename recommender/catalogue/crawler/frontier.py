"""Creates rows for linked URLs. Each URL pattern gets a share of the limits, which bounds a crawler trap."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from django.db.models import QuerySet

from recommender.catalogue import bulk, pages
from recommender.catalogue.crawler.link_resolution import LinkTarget
from recommender.catalogue.status import get_link_sources, get_site_pages, get_sitemap_page_ids
from recommender.catalogue.url_patterns import get_url_pattern, is_calendar_pattern
from recommender.models.pages import CrawlState, LinkSource, Page

SHALLOW_DEPTH = 3
MAX_SHALLOW_PAGES = 200_000
MAX_DEEP_PAGES = 20_000
"""The maximum number of pages known only from links, up to SHALLOW_DEPTH and beyond it."""
MAX_DEEP_CALENDAR_PAGES = 50
BONUS_PER_KNOWN_PAGE = 10
"""What each visited page, and each page in a sitemap, adds to its pattern's share."""
MAX_DEPTH = 250
MAX_INDEX_PAGES = 1000
"""The maximum number of later pages of one paginated index."""
MAX_LINK_SOURCES = 50_000
MAX_REPORTED_PATTERNS = 20


@dataclass
class _Budget:
    remaining_count: int
    pattern_counts: Counter[str]

    @classmethod
    def load(cls, limit: int, rows: QuerySet[Page]) -> _Budget:
        pattern_counts = Counter(map(get_url_pattern, rows.values_list("path", flat=True)))
        return cls(limit - pattern_counts.total(), pattern_counts)


class Frontier:
    def __init__(self, state: CrawlState) -> None:
        self.state, self.pages = state, get_site_pages(state.site)
        # The id of each path that `add_paths` has accepted.
        self.ids: dict[str, int] = {}
        self._reachable_ids: set[int] = set()
        self._added_count = 0

    def add_paths(self, depths: Mapping[str, int]) -> None:
        """Add the paths in `depths` to `ids`, creating their pages within the limits."""
        self.ids |= bulk.lookup_ids(Page, self.state.site, depths.keys() - self.ids.keys())
        new_depths = {path: depth for path, depth in depths.items() if path not in self.ids}
        accepted = {path: depth for path, depth in new_depths.items() if self._reserve_capacity(path, depth)}
        self.ids |= pages.add_pages(self.state.site, accepted)

    def get_link_source_ids(
        self, targets: Iterable[LinkTarget], depth: int, create: bool = True
    ) -> list[int]:
        """Return the ids of the link sources `targets`. With `create`, add the new ones within the limits."""
        if not (index_paths := dict(targets)):
            return []
        ids = bulk.lookup_ids(LinkSource, self.state.site, index_paths)
        sources = get_link_sources(self.state.site)
        new_paths = [path for path in index_paths if create and path not in ids]
        capacity = MAX_LINK_SOURCES - sources.count() if new_paths else 0
        for number, path in enumerate(new_paths):
            index_path = index_paths[path]
            if number >= capacity or (
                index_path and sources.filter(index_path=index_path).count() >= MAX_INDEX_PAGES
            ):
                self._report_limit(get_url_pattern(path))
            else:
                ids[path] = sources.create(
                    site=self.state.site, path=path, index_path=index_path, depth=depth
                ).pk
        return sorted(ids.values())

    def mark_reachable(self, page_ids: Iterable[int], source_ids: Iterable[int]) -> bool:
        """Queue the newly reachable pages and link sources, and return whether there were any."""
        new_ids = set(page_ids) - self._reachable_ids
        self._reachable_ids |= new_ids
        # Reconciliation restores a page that was crawled before.
        new_pages = Page.objects.filter(is_reachable=False, crawled_at=0)
        row_count = bulk.update_rows(new_pages, new_ids, is_reachable=True, due_at=0)
        new_sources = LinkSource.objects.filter(is_reachable=False)
        return bool(row_count + bulk.update_rows(new_sources, source_ids, is_reachable=True, due_at=0))

    def _reserve_capacity(self, path: str, depth: int) -> bool:
        is_accepted = self._added_count < self._site_capacity and depth <= MAX_DEPTH
        if is_accepted and depth:
            is_accepted = self._reserve_share(get_url_pattern(path), is_deep=depth > SHALLOW_DEPTH)
        if not is_accepted:
            self._report_limit(get_url_pattern(path))
        self._added_count += is_accepted
        return is_accepted

    def _reserve_share(self, pattern: str, is_deep: bool) -> bool:
        budget = self._deep_budget if is_deep else self._shallow_budget
        # A pattern may have as many pages as are left, so it takes at most half of what the others leave.
        share = budget.remaining_count
        if is_deep and is_calendar_pattern(pattern):
            share = min(share, MAX_DEEP_CALENDAR_PAGES)
        excess = budget.pattern_counts[pattern] - share
        if budget.remaining_count <= 0 or (
            excess >= 0 and excess >= BONUS_PER_KNOWN_PAGE * self._known_counts[pattern]
        ):
            return False
        budget.remaining_count -= 1
        budget.pattern_counts[pattern] += 1
        return True

    def _report_limit(self, pattern: str) -> None:
        limits_reached = self.state.limits_reached
        limits_reached[pattern] = time.time()
        if len(limits_reached) > MAX_REPORTED_PATTERNS:
            del limits_reached[min(limits_reached, key=limits_reached.__getitem__)]

    @cached_property
    def _site_capacity(self) -> int:
        return pages.MAX_PAGES - self.pages.count()

    @cached_property
    def _shallow_budget(self) -> _Budget:
        return _Budget.load(MAX_SHALLOW_PAGES, self.pages.filter(depth__range=(1, SHALLOW_DEPTH)))

    @cached_property
    def _deep_budget(self) -> _Budget:
        return _Budget.load(MAX_DEEP_PAGES, self.pages.filter(depth__gt=SHALLOW_DEPTH))

    @cached_property
    def _known_counts(self) -> Counter[str]:
        """The number of pages of each pattern that are visited or in a sitemap."""
        sitemap_ids = get_sitemap_page_ids(self.state.site)
        rows = self.pages.iter_rows("path", "visits")
        return Counter(get_url_pattern(path) for pk, path, visits in rows if visits or pk in sitemap_ids)
