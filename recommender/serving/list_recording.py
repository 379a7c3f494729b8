"""Records which lists each page shows. A process writes an unchanged page at most once an hour."""

import json
import time
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from copy import replace
from functools import lru_cache
from itertools import batched
from typing import Any
from urllib.parse import urlsplit

from recommender.capture.buffer import WriteBuffer
from recommender.capture.visitor import Visitor
from recommender.catalogue.pages import get_known_hosts
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import Page
from recommender.models.rendered_lists import QUERIES_HEADER, RenderedLists
from recommender.models.state import state_changed
from recommender.serving.query import RecommendationQuery
from recommender.serving.responses import ResponseEditor
from recommender.time_units import HOUR
from recommender.url_normalization import normalize_host, normalize_path, resolve_site

type Queries = tuple[RecommendationQuery, ...]
type Rendering = tuple[str, str, bool, Queries]
"""(host, path, is_fetched, queries)"""

MASKED_SEEDS = ("",)
TABLE_SIZE = 1 << 17
# A direct-mapped cache from a page to the hash of what was last recorded. A collision costs one more write.
_recorded_hashes = array("H", bytes(2 * TABLE_SIZE))


def record_response(visitor: Visitor, editor: ResponseEditor, is_view: bool) -> None:
    """Record the lists of an HTML response for its page, or for the page that fetched it as a fragment."""
    if not editor.body or editor.response.status_code != 200:
        return
    # The view's `recommend` calls come before the tags, since they are filled first.
    queries = [*visitor.view_lists, *[placeholder.query for placeholder, _, _ in editor.placeholders]]
    if is_view:
        record_lists(visitor.host, visitor.path, queries)
    elif visitor.is_crawler:
        # The crawler's requests may write nothing.
        editor.headers[QUERIES_HEADER] = _encode_queries(_mask_seeds(queries, visitor.path))
    elif queries and visitor.navigation_type == "fragment":
        with suppress(ValueError):
            referrer = urlsplit(visitor.request.META.get("HTTP_REFERER", ""))
            if referrer.netloc and normalize_host(referrer.netloc) == visitor.host:
                path = normalize_path(f"{referrer.path}?{referrer.query}")
                record_lists(visitor.host, path, queries, is_fetched=True)


def record_lists(
    host: str | None, path: str | None, queries: Sequence[RecommendationQuery], *, is_fetched: bool = False
) -> None:
    if host is None or path is None:
        return
    queries = _mask_seeds(queries, path)
    page_hash = hash((host, path, is_fetched))
    slot, value = page_hash % TABLE_SIZE, hash((page_hash, queries, time.time() // HOUR)) % 2**16
    if _recorded_hashes[slot] != value:
        _recorded_hashes[slot] = value
        _buffer.add((host, path, is_fetched, queries))


def _mask_seeds(queries: Sequence[RecommendationQuery], path: str | None) -> Queries:
    return tuple(
        [replace(query, seeds=MASKED_SEEDS) if query.has_personal_seeds(path) else query for query in queries]
    )


@lru_cache(256)
def _encode_queries(queries: Queries) -> str:
    return json.dumps([query.to_json() for query in queries]) if queries else ""


def _store_renderings(renderings: Sequence[Rendering]) -> None:
    """Skip the paths that the catalogue does not have, which may be secret."""
    known_hosts = get_known_hosts()
    groups = defaultdict[tuple[str | None, bool], dict[str, Queries]](dict)
    for host, path, is_fetched, queries in renderings:
        groups[resolve_site(host, known_hosts), is_fetched][path] = queries
    for (site, is_fetched), queries_by_path in groups.items():
        for paths in batched(queries_by_path, MAX_PARAMETERS):
            rows = Page.objects.filter(site=site, path__in=paths).values_list("id", "path")
            queries_by_page = {page_id: _encode_queries(queries_by_path[path]) for page_id, path in rows}
            RenderedLists.objects.store_queries(queries_by_page, is_fetched=is_fetched)


def _clear_recorded_hashes(**kwargs: Any) -> None:
    """A path that was skipped may be in the catalogue now."""
    _recorded_hashes[:] = array("H", bytes(2 * TABLE_SIZE))


_buffer = WriteBuffer(_store_renderings, interval=5)
state_changed.connect(_clear_recorded_hashes)
