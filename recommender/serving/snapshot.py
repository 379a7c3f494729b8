"""Cached reads of one published state, from the serving index or from the database."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from itertools import batched, starmap
from typing import Any, Self

from msgspec import Struct

from recommender.capture.cookies import compute_checksum
from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import RECOMMENDABLE_STATUSES, Status
from recommender.ranking.codec import DecodedList, decode_list
from recommender.ranking.scored_lists import get_site_list_id
from recommender.ranking.sequence import SequenceModel
from recommender.serving.index import LIST_KINDS, LIST_TABLE, PAGE_TABLE
from recommender.serving.links import PageMetadata, ScoredLink
from recommender.serving.overlay import Overlay
from recommender.serving.overrides import PatternSet
from recommender.serving.page_filter import PageFilter
from recommender.url_normalization import resolve_site

type FetchRows = Callable[[str, Sequence[Any]], list[Any]]

POPULAR_PAGE_COUNT = 200
MEGABYTE = 1_000_000

_TRUSTED, _RECOMMENDABLE = Status.TRUSTED.value, tuple(status.value for status in RECOMMENDABLE_STATUSES)
_SELECT_PAGES = f"SELECT {', '.join(PageMetadata.__struct_fields__)} FROM {PAGE_TABLE} WHERE "
_SELECT_LIST = f"""
SELECT data FROM {LIST_TABLE} WHERE page = %s AND kind = %s AND first_generation <= %s
ORDER BY first_generation DESC LIMIT 1
"""


class BoundedCache[K, V](dict[K, V]):
    """Empties itself when full. That needs no lock and no bookkeeping on reads, and a miss is cheap."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = self._free_bytes = max_bytes

    def put(self, key: K, value: V, byte_count: int) -> V:
        self._free_bytes -= byte_count
        if self._free_bytes < 0:
            self.clear()
            self._free_bytes = self._max_bytes - byte_count
        self[key] = value
        return value


class RenderedList(Struct, frozen=True):
    html: str
    # The page ids in this list and in the page's earlier ones.
    listed_ids: frozenset[int]
    expiry: float


class Snapshot:
    def __init__(self, overlay: Overlay, fetch_rows: FetchRows, *, is_local: bool) -> None:
        self.overlay, self.is_local = overlay, is_local
        self._fetch_rows = fetch_rows
        self._blocked = PatternSet(overlay.blocks)
        # A list that was shown under another checksum is not restored.
        self.checksum = compute_checksum(
            repr((overlay.generation, overlay.blocks, [*map(tuple, overlay.pins)]))
        )
        # These capacities keep a web process within 25 MB. A miss reads the index, which processes share.
        self._sites = BoundedCache[str, str | None](MEGABYTE // 10)
        self._pages_by_path = BoundedCache[tuple[str, str], PageMetadata | None](MEGABYTE // 2)
        self._targets = BoundedCache[int, PageMetadata | None](MEGABYTE)
        self._lists = BoundedCache[tuple[str, int], DecodedList | None](3 * MEGABYTE // 2)
        self._sequence_models = BoundedCache[str, SequenceModel | None](8 * MEGABYTE)
        self._popular_pages = BoundedCache[Hashable, list[tuple[int, int]]](MEGABYTE)
        self.default_links = BoundedCache[Hashable, list[ScoredLink]](MEGABYTE // 4)
        self.default_html = BoundedCache[Hashable, RenderedList](MEGABYTE // 2)

    def resolve_site(self, host: str) -> str | None:
        try:
            return self._sites[host]
        except KeyError:
            return self._sites.put(host, resolve_site(host, self.overlay.hosts), 400)

    def find_page(self, site: str, path: str) -> PageMetadata | None:
        """Return the recommendable page that `path` names, following a merge."""
        try:
            return self._pages_by_path[site, path]
        except KeyError:
            pages = self._fetch_pages("site = %s AND path = %s", [site, path])
        if pages and pages[0].merged_into:
            pages = self._fetch_pages("id = %s", [pages[0].merged_into])
        page = pages[0] if pages and _is_recommendable(pages[0]) else None
        return self._pages_by_path.put((site, path), page, _estimate_bytes(page) + len(path))

    def find_page_id(self, site: str, path: str) -> int:
        """Return 0 for an unknown and a hidden page alike, so that no answer distinguishes them."""
        page = self.find_page(site, path)
        return page.id if page else 0

    def find_translation(self, page: PageMetadata, language: str) -> PageMetadata:
        """Return the recommendable translation of `page` into `language`, or else `page`."""
        if not page.translation_group or not language or page.language == language:
            return page
        # No path starts with a digit.
        key = page.site, f"{page.translation_group} {language}"
        if key not in self._pages_by_path:
            pages = self._fetch_pages(
                "translation_group = %s AND language = %s", [page.translation_group, language]
            )
            translation = next(filter(_is_recommendable, pages), None)
            return self._pages_by_path.put(key, translation, _estimate_bytes(translation)) or page
        return self._pages_by_path.get(key) or page

    def get_targets(self, page_ids: Sequence[int]) -> list[PageMetadata | None]:
        """Return each page, or None if it is blocked, unavailable or not recommendable."""
        try:
            return [self._targets[page_id] for page_id in page_ids]
        except KeyError:
            targets: dict[int, Any] = {page_id: self._targets.get(page_id, ...) for page_id in page_ids}
        for batch in batched([page_id for page_id in targets if targets[page_id] is ...], MAX_PARAMETERS):
            targets |= dict.fromkeys(batch)
            for page in self._fetch_pages(f"id IN ({', '.join(['%s'] * len(batch))})", batch):
                if _is_recommendable(page) and page.is_available and page.path not in self._blocked:
                    targets[page.id] = page
            for page_id in batch:
                self._targets.put(page_id, targets[page_id], _estimate_bytes(targets[page_id]))
        return [targets[page_id] for page_id in page_ids]

    def get_list(self, ranking: str, page_id: int) -> DecodedList | None:
        try:
            return self._lists[ranking, page_id]
        except KeyError:
            if not page_id or ranking not in LIST_KINDS:
                return None
        data = self._fetch_list(ranking, page_id)
        return self._lists.put(
            (ranking, page_id), decode_list(ranking, data) if data else None, 700 + len(data)
        )

    def get_sequence_model(self, site: str) -> SequenceModel | None:
        try:
            return self._sequence_models[site]
        except KeyError:
            data = self._fetch_list("sequence", get_site_list_id(site))
        # Decoded embeddings take three times the stored bytes.
        return self._sequence_models.put(site, SequenceModel(data) if data else None, 200 + 4 * len(data))

    def get_popular_pages(self, page_filter: PageFilter) -> list[tuple[int, int]]:
        """Return page ids and visit counts, most visited first."""
        if (pages := self._popular_pages.get(page_filter)) is not None:
            return pages
        condition, parameters = page_filter.build_condition(is_sqlite=self.is_local)
        sql = f"SELECT id, visits FROM {PAGE_TABLE} WHERE status IN {_RECOMMENDABLE} AND is_available"
        pages = self._fetch_rows(
            f"{sql} AND {condition} ORDER BY visits DESC, id LIMIT {POPULAR_PAGE_COUNT}", parameters
        )
        return self._popular_pages.put(
            page_filter, pages, 400 + sum(map(len, page_filter.prefixes)) + 120 * len(pages)
        )

    def prefetch_pages(self, page_ids: Sequence[int], rankings: Iterable[str]) -> Self:
        """Return a copy that has read up to MAX_PARAMETERS pages and their lists in bulk.

        The copy has its own page and list caches, so that a report does not evict visitors' entries.
        """
        snapshot, placeholders = copy(self), ", ".join(["%s"] * len(page_ids))
        snapshot._pages_by_path = BoundedCache(32 * MEGABYTE)
        snapshot._targets = BoundedCache(32 * MEGABYTE)
        snapshot._lists = BoundedCache(32 * MEGABYTE)
        for page in self._fetch_pages(f"id IN ({placeholders}) AND merged_into IS NULL", page_ids):
            snapshot._pages_by_path[page.site, page.path] = page if _is_recommendable(page) else None
        sql = f"""
            SELECT page, data FROM {LIST_TABLE} WHERE page IN ({placeholders}) AND kind = %s
            AND first_generation <= %s ORDER BY first_generation
        """
        for ranking in LIST_KINDS.keys() & rankings:
            newest = dict(self._fetch_rows(sql, [*page_ids, LIST_KINDS[ranking], self.overlay.generation]))
            for page_id in page_ids:
                data = newest.get(page_id)
                snapshot._lists[ranking, page_id] = decode_list(ranking, bytes(data)) if data else None
        return snapshot

    def _fetch_list(self, name: str, page_id: int) -> bytes:
        rows = self._fetch_rows(_SELECT_LIST, [page_id, LIST_KINDS[name], self.overlay.generation])
        return bytes(rows[0][0]) if rows else b""

    def _fetch_pages(self, condition: str, parameters: Sequence[Any]) -> list[PageMetadata]:
        return list(starmap(PageMetadata, self._fetch_rows(_SELECT_PAGES + condition, parameters)))


def _is_recommendable(page: PageMetadata) -> bool:
    # Settings apply at once, before the worker has updated the statuses.
    if page.status == _TRUSTED:
        return get_config().trusts(page.path)
    return page.status in _RECOMMENDABLE and not get_config().excludes(page.path)


def _estimate_bytes(page: PageMetadata | None) -> int:
    return 600 + len(page.path) + len(page.title) + len(page.description) + len(page.image) if page else 250
