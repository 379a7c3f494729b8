"""The candidates of every list but a plain `next` one, best first, before they are filtered and cut."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import replace
from heapq import heappop, heappush
from itertools import chain
from typing import TYPE_CHECKING

from recommender.ranking.codec import MERGED_PAGE_COUNT
from recommender.ranking.scored_lists import ScoredList, get_site_list_id, merge_lists
from recommender.ranking.scoring import RankedPage
from recommender.serving.links import PageMetadata
from recommender.serving.page_filter import PageFilter
from recommender.serving.query import MAX_SEEDS, RecommendationQuery

if TYPE_CHECKING:
    from recommender.serving.selection import VisitContext

type RankNext = Callable[[VisitContext], Iterator[RankedPage]]
"""Ranks a context by the `next` strategy, with damping."""


def iter_candidates(
    context: VisitContext,
    query: RecommendationQuery,
    page_filter: PageFilter,
    factors: Mapping[int, float],
    rank_next: RankNext,
) -> Iterator[RankedPage]:
    strategy, snapshot = query.strategy, context.snapshot
    seeds = _resolve_seeds(context, query, page_filter.language)
    seed_ids = [page.id for page in seeds] if query.seeds else [context.page_id]
    skipped_ids = {0, context.page_id, *seed_ids}
    if strategy == "recently_viewed":
        page_ids = chain(reversed(context.history), reversed(context.retained_ids))
        return skip_pages(((page_id, 1.0, "viewed") for page_id in page_ids), skipped_ids)
    # A product that was viewed, but is not in the basket, is worth offering.
    if not (strategy == "bought_together" and query.seeds):
        skipped_ids.update(context.history, context.retained_ids)

    candidates: Iterator[RankedPage]
    if strategy == "similar":
        candidates = _iter_similar_pages(context, seed_ids)
    elif strategy == "bought_together":
        candidates = merge_lists(_get_lists(context, "basket", seed_ids))
    elif strategy == "trending":
        candidates = merge_lists(_get_lists(context, "trending", [get_site_list_id(context.site)]))
    elif strategy == "popular":
        pages = snapshot.get_popular_pages(page_filter)
        candidates = (
            (page_id, (count + 1) / (pages[0][1] + 1), "popular" if count else "more")
            for page_id, count in pages
        )
    else:
        candidates = iter(())
    if factors:
        candidates = _apply_damping(candidates, factors)
    if strategy in ("next", "bought_together"):
        candidates = chain(candidates, _iter_next_pages(context, seeds, rank_next))
    return skip_pages(candidates, skipped_ids)


def translate_context(context: VisitContext, language: str) -> VisitContext:
    """Replace the visit's pages with their translations into `language`, whose lists are in it."""
    snapshot = context.snapshot
    recent_ids = context.history[-MERGED_PAGE_COUNT:]
    translated_ids = [
        snapshot.find_translation(page, language).id if page else page_id
        for page_id, page in zip(recent_ids, snapshot.get_targets(recent_ids))
    ]
    history = [*context.history[:-MERGED_PAGE_COUNT], *translated_ids]
    return replace(
        context, page=context.page and snapshot.find_translation(context.page, language), history=history
    )


def _resolve_seeds(context: VisitContext, query: RecommendationQuery, language: str) -> list[PageMetadata]:
    snapshot = context.snapshot
    pages = [snapshot.find_page(context.site, path) for path in query.seeds]
    return list({snapshot.find_translation(page, language): None for page in pages if page})


def _get_lists(context: VisitContext, kind: str, page_ids: Sequence[int]) -> list[ScoredList]:
    lists = [context.snapshot.get_list(kind, page_id) for page_id in page_ids[:MAX_SEEDS]]
    return [stored for stored in lists if isinstance(stored, ScoredList)]


def _iter_similar_pages(context: VisitContext, seed_ids: Sequence[int]) -> Iterator[RankedPage]:
    """The stored lists are short, so the pages that are similar to their pages follow, for filtered lists."""
    neighbours = []
    for candidate in merge_lists(_get_lists(context, "similar", seed_ids)):
        neighbours.append(candidate)
        yield candidate
    for neighbour_id, similarity, first_reason in neighbours[:MAX_SEEDS]:
        for page_id, score, reason in chain(*_get_lists(context, "similar", [neighbour_id])):
            yield (
                page_id,
                min(score * similarity, neighbours[-1][1]),
                reason if first_reason == "similar" else "more",
            )


def _iter_next_pages(
    context: VisitContext, seeds: Sequence[PageMetadata], rank_next: RankNext
) -> Iterator[RankedPage]:
    """Rank as if the seeds were the visit. Without a path, no pin applies."""
    if seeds:
        context = replace(context, page=seeds[-1], history=[page.id for page in seeds[:-1]])
    yield from rank_next(replace(context, path=""))


def _apply_damping(candidates: Iterable[RankedPage], factors: Mapping[int, float]) -> Iterator[RankedPage]:
    """A damped page waits until the other scores have fallen to its own."""
    delayed: list[tuple[float, int, str]] = []
    for candidate in candidates:
        page_id, score, reason = candidate
        while delayed and -delayed[0][0] >= score:
            negated_score, delayed_id, delayed_reason = heappop(delayed)
            yield delayed_id, -negated_score, delayed_reason
        if page_id not in factors:
            yield candidate
        elif factors[page_id]:
            heappush(delayed, (-score * factors[page_id], page_id, reason))
    yield from ((page_id, -negated_score, reason) for negated_score, page_id, reason in sorted(delayed))


def skip_pages(candidates: Iterable[RankedPage], skipped_ids: set[int]) -> Iterator[RankedPage]:
    """Yield each page that is not in `skipped_ids`, once."""
    for candidate in candidates:
        if candidate[0] not in skipped_ids:
            skipped_ids.add(candidate[0])
            yield candidate
