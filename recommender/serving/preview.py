"""What a page shows, computed without a request from its recorded lists, by the code that serves visitors."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import batched, chain, islice

from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import Page
from recommender.path_patterns import matches_pattern
from recommender.ranking.scored_lists import ScoredList
from recommender.ranking.scoring import rank_pages
from recommender.serving import service
from recommender.serving.links import Link
from recommender.serving.list_recording import MASKED_SEEDS, Queries
from recommender.serving.loader import disable_timeout, get_snapshot
from recommender.serving.query import RecommendationQuery
from recommender.serving.selection import VisitContext
from recommender.serving.snapshot import Snapshot
from recommender.time_units import DAY

MAX_FETCH_LAG = 7 * DAY
"""A fetched list no longer counts once its page has been rendered this long after the last fetch."""
PREFETCHED_TARGETS_PER_LINK = 3
"""Selection reads `size` candidates, and twice as many more if it rejects one."""

_STRATEGY_RANKINGS = {"similar": "similar", "bought_together": "basket"}


@dataclass
class PagePreview:
    page_id: int
    site: str
    path: str
    queries: Queries = ()
    # None if the page has never been rendered.
    rendered_at: float | None = field(default=None, compare=False)
    # Set by `load_previews`, and shared by the previews of one batch.
    snapshot: Snapshot = field(init=False, compare=False, repr=False)

    def get_links(
        self,
        earlier_paths: Sequence[str] = (),
        shown_paths: Sequence[Sequence[str]] = (),
        queries: Queries = (),
    ) -> list[list[Link]]:
        """Return the links of each list. `queries` replaces the page's own."""
        with disable_timeout():
            if earlier_paths:
                context = service.create_history_context(self.site, [*earlier_paths, self.path], shown_paths)
            else:
                page = self.snapshot.find_page(self.site, self.path)
                context = VisitContext(self.snapshot, self.site, get_config().RANKING, self.path, page)
            return [
                [] if query.seeds == MASKED_SEEDS else service.get_links(context, query)
                for query in queries or self.queries
            ]

    @cached_property
    def default_links(self) -> list[list[Link]]:
        return self.get_links()

    def find_position(self, page_id: int, queries: Queries = (), reason: str | None = None) -> int:
        """Return the position from 1 of `page_id` in the first default list that has it, or 0."""
        for links in self.get_links(queries=queries) if queries else self.default_links:
            for position, link in enumerate(links, 1):
                if link.page == page_id and reason in (None, link.kind):
                    return position
        return 0

    def iter_damping_links(self, lists: Sequence[list[Link]]) -> Iterator[Link]:
        """Yield the links of this page's `lists` that damp later pages' lists. A trail's do not."""
        return chain.from_iterable(links for query, links in zip(self.queries, lists) if not query.is_trail)

    def count_pins(self) -> int:
        """Return the number of active pins whose pattern matches this page."""
        return sum(matches_pattern(pattern, self.path) for pattern, _target in self.snapshot.overlay.pins)


def load_previews(page_ids: Collection[int]) -> dict[int, PagePreview]:
    """Load the previews with a few queries for each MAX_PARAMETERS pages. Unknown ids are omitted."""
    rows = Page.objects.order_by("rendered_lists__is_fetched").values_list(
        "id", "site", "path", "rendered_lists__queries", "rendered_lists__rendered_at"
    )
    previews: dict[int, PagePreview] = {}
    for batch in batched(page_ids, MAX_PARAMETERS):
        for page_id, site, path, queries, rendered_at in rows.filter(id__in=batch):
            preview = previews.setdefault(page_id, PagePreview(page_id, site, path, (), rendered_at))
            if queries and rendered_at > (preview.rendered_at or 0) - MAX_FETCH_LAG:
                preview.queries += _decode_queries(queries)
    for loaded in batched(previews.values(), MAX_PARAMETERS):
        _prefetch_rows(loaded)
    return previews


def _prefetch_rows(previews: Sequence[PagePreview]) -> None:
    """Give `previews` a snapshot that holds the rows which their default lists are likely to read."""
    rankings = {_get_ranking(query) for preview in previews for query in preview.queries}
    with disable_timeout():
        snapshot = get_snapshot().prefetch_pages([preview.page_id for preview in previews], rankings)
        for preview in previews:
            preview.snapshot = snapshot
        snapshot.get_targets(list(chain.from_iterable(map(_iter_candidate_ids, previews))))


def _get_ranking(query: RecommendationQuery) -> str:
    return "trail" if query.is_trail else _STRATEGY_RANKINGS.get(query.strategy, get_config().RANKING)


def _iter_candidate_ids(preview: PagePreview) -> Iterator[int]:
    """Yield the best targets of the page's stored lists, or all of them for a filtered list."""
    for ranking in set(map(_get_ranking, preview.queries)):
        queries = [query for query in preview.queries if _get_ranking(query) == ranking]
        is_filtered = get_config().LINK_FILTER or any(
            query.within or query.exclude or query.model for query in queries
        )
        max_count = None if is_filtered else PREFETCHED_TARGETS_PER_LINK * sum(each.size for each in queries)
        stored = preview.snapshot.get_list(ranking, preview.page_id)
        if isinstance(stored, tuple):
            yield from stored
            continue
        ranked = stored if isinstance(stored, ScoredList) else rank_pages([(preview.page_id, stored)], (), {})
        yield from (candidate[0] for candidate in islice(ranked, max_count))


def replay_visit(history: Sequence[PagePreview]) -> list[list[list[Link]]]:
    """Return the lists that a visitor gets on each page of `history`."""
    lists_by_step: list[list[list[Link]]] = []
    shown_paths: list[list[str]] = []
    for index, preview in enumerate(history):
        earlier_paths = [earlier.path for earlier in history[:index]]
        lists_by_step.append(
            lists := preview.get_links(earlier_paths, shown_paths[: get_config().DAMPING_PAGES])
        )
        shown_paths.insert(0, [link.url for link in preview.iter_damping_links(lists)])
    return lists_by_step


def depends_on_visitor(query: RecommendationQuery) -> bool:
    """Return whether an empty preview of `query` says nothing about what visitors get."""
    return query.seeds == MASKED_SEEDS or query.strategy == "recently_viewed"


def format_tag(query: RecommendationQuery) -> str:
    """Write `query` as a template tag. Lists of pages are elided, as they may hold hidden paths."""
    arguments = {
        {"size": "count", "seeds": "seed_items"}.get(name, name): value
        for name, value in query.to_json().items()
    }
    words = [
        f"{name}={'…' if isinstance(value, tuple) else f'"{value}"' if isinstance(value, str) else value}"
        for name, value in arguments.items()
        if name not in ("request_language", "is_trail")
    ]
    return f"{{% {'trail' if query.is_trail else 'recommendations'} {' '.join(words)} %}}"


@lru_cache(256)
def _decode_queries(text: str) -> Queries:
    return tuple(map(RecommendationQuery.from_json, json.loads(text)))
