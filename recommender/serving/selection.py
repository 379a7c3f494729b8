"""Selects a list's links: ranks the candidates, filters them, and cuts the list to its size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from itertools import chain, islice

from msgspec import Struct

from recommender.capture.log import TRAIL
from recommender.conf import get_config
from recommender.models.pages import PageType
from recommender.path_patterns import matches_pattern
from recommender.ranking.codec import MERGED_PAGE_COUNT
from recommender.ranking.damping import compute_damping_factors
from recommender.ranking.scoring import MAX_SHALLOW_SIZE, RankedPage, rank_pages
from recommender.serving import strategies
from recommender.serving.links import PageMetadata, ScoredLink
from recommender.serving.overrides import PatternSet
from recommender.serving.page_filter import INDEX, ITEM, PageFilter, add_language_variants, build_page_filter
from recommender.serving.query import RecommendationQuery
from recommender.serving.snapshot import Snapshot


class VisitContext(Struct):
    """The current page, and what the visitor saw before it."""

    snapshot: Snapshot
    site: str
    ranking: str
    path: str
    # None if `path` is not a recommendable page.
    page: PageMetadata | None
    # The page ids of the earlier steps, oldest first.
    history: Sequence[int] = ()
    # The page ids in the earlier pages' lists, starting with the paper's L₁.
    shown_lists: Sequence[Iterable[int]] = ()
    # The pages read within HISTORY_RETENTION_DAYS, oldest first.
    retained_ids: Sequence[int] = ()
    # The links of this page's earlier lists.
    listed_ids: frozenset[int] = frozenset()
    # Without cookies: the page that the visitor came from, whose lists must be inferred.
    previous_page: PageMetadata | None = None

    @property
    def page_id(self) -> int:
        return self.page.id if self.page else 0


def select_links(
    context: VisitContext, query: RecommendationQuery, previous_ids: Sequence[int] = ()
) -> list[ScoredLink]:
    """Return the list. The links of `previous_ids`, which this page showed before, keep their positions."""
    if query.is_trail:
        return _select_trail(context, query)
    page_filter = build_page_filter(context.site, _get_language(context, query), context.ranking, query)
    if query.language:
        context = strategies.translate_context(context, query.language)
    factors = compute_damping_factors(context.shown_lists, get_config().DAMPING_PAGES if query.damping else 0)
    candidates = _iter_candidates(context, query, page_filter, factors)
    if not previous_ids or query.strategy == "recently_viewed":
        return _filter_candidates(context, query, page_filter, factors, candidates)

    ranked = {candidate[0]: candidate for candidate in _iter_candidates(context, query, page_filter, {})}
    read_ids = {context.page_id, *context.history}
    unread = (
        ranked.get(page_id, (page_id, 0.0, "earlier")) for page_id in previous_ids if page_id not in read_ids
    )
    kept = {link.page.id: link for link in _filter_candidates(context, query, page_filter, {}, unread)}
    new_candidates = (candidate for candidate in candidates if candidate[0] not in kept)
    replacements = iter(_filter_candidates(context, query, page_filter, factors, new_candidates))
    links = [kept.get(page_id) or next(replacements, None) for page_id in previous_ids]
    return [*filter(None, links), *replacements][: query.size]


def _iter_candidates(
    context: VisitContext, query: RecommendationQuery, page_filter: PageFilter, factors: Mapping[int, float]
) -> Iterator[RankedPage]:
    if query.seeds or query.strategy != "next":
        rank_next = partial(_iter_next_candidates, query=query, page_filter=page_filter, factors=factors)
        return strategies.iter_candidates(context, query, page_filter, factors, rank_next)
    candidates = _iter_next_candidates(context, query, page_filter, factors)
    return (
        strategies.skip_pages(candidates, set(context.retained_ids)) if context.retained_ids else candidates
    )


def _iter_next_candidates(
    context: VisitContext, query: RecommendationQuery, page_filter: PageFilter, factors: Mapping[int, float]
) -> Iterator[RankedPage]:
    """Yield the pinned pages and then the ranked ones, best first."""
    snapshot, ranking = context.snapshot, context.ranking
    page_ids = [*context.history, context.page_id]
    history = [(page_id, snapshot.get_list(ranking, page_id)) for page_id in page_ids[-MERGED_PAGE_COUNT:]]
    history[:0] = [(page_id, None) for page_id in page_ids[:-MERGED_PAGE_COUNT]]
    # A page's own list is mostly of its own model, so only another model makes a narrow filter.
    is_other_model = query.model and not (
        context.page and context.page.model_label in page_filter.model_labels
    )
    is_deep = query.size > MAX_SHALLOW_SIZE or bool(
        query.within or query.exclude or is_other_model or context.retained_ids or context.listed_ids
    )
    popular_pages, sequence_model = (
        snapshot.get_popular_pages(page_filter),
        snapshot.get_sequence_model(context.site),
    )
    ranked = rank_pages(history, popular_pages, factors, is_deep, sequence_model)
    if page_filter.page_types == (ITEM,):
        ranked = chain(ranked, _iter_index_pages(context, page_filter, factors))
    if not snapshot.overlay.pins or not context.path:
        return ranked
    targets = [target for pattern, target in snapshot.overlay.pins if matches_pattern(pattern, context.path)]
    pinned_ids = dict.fromkeys(snapshot.find_page_id(context.site, target) for target in targets)
    if (best := next(ranked, None)) is not None:
        ranked = chain([best], ranked)
    score = max(1.0, best[1] if best else 0.0)
    return chain(
        ((page_id, score, "pinned") for page_id in pinned_ids if page_id and page_id not in page_ids),
        (candidate for candidate in ranked if candidate[0] not in pinned_ids),
    )


def _iter_index_pages(
    context: VisitContext, page_filter: PageFilter, factors: Mapping[int, float]
) -> Iterator[RankedPage]:
    """Yield the popular index pages. As a generator, it reads them only if the items run out."""
    popular_pages = context.snapshot.get_popular_pages(replace(page_filter, page_types=(INDEX,)))
    history = [(page_id, None) for page_id in (*context.history, context.page_id)]
    yield from rank_pages(history, popular_pages, factors)


def _filter_candidates(
    context: VisitContext,
    query: RecommendationQuery,
    page_filter: PageFilter,
    factors: Mapping[int, float],
    candidates: Iterator[RankedPage],
) -> list[ScoredLink]:
    """Return the first `query.size` candidates that may be shown. Index pages fill a short list."""
    links: list[ScoredLink] = []
    index_links: dict[int, ScoredLink] = {}
    excluded = PatternSet(add_language_variants(query.exclude, page_filter.language)) if query.exclude else ()
    page_types, batch_size = page_filter.page_types, query.size
    while len(links) < query.size and (batch := list(islice(candidates, batch_size))):
        pages = context.snapshot.get_targets([candidate[0] for candidate in batch])
        for (page_id, score, reason), page in zip(batch, pages):
            if not page or not page_filter.matches_scope(page) or page.path in excluded:
                continue
            if page_id in context.listed_ids:
                continue
            if reason == "pinned":
                links.append(ScoredLink(page, score, reason, 1.0))
            elif page.navigation:
                continue
            elif page.page_type in page_types or not page_types:
                links.append(ScoredLink(page, score, reason, factors.get(page_id, 1.0)))
            elif page.page_type == INDEX and page_id not in index_links and len(index_links) < query.size:
                index_links[page_id] = ScoredLink(page, score, reason, factors.get(page_id, 1.0))
            if len(links) == query.size:
                return links
        # A narrow filter may reject hundreds of pages, and each batch may cost a query.
        batch_size *= 2
    return links if query.strategy == "recently_viewed" else [*links, *index_links.values()][: query.size]


def _get_language(context: VisitContext, query: RecommendationQuery) -> str:
    """On a page outside the catalogue, use the request's language if the site has pages in it."""
    if query.language:
        return query.language
    if context.page:
        return context.page.language
    snapshot = context.snapshot
    if query.request_language:
        popular_pages = snapshot.get_popular_pages(PageFilter(context.site, query.request_language))[:10]
        if any(page and page.language for page in snapshot.get_targets([page[0] for page in popular_pages])):
            return query.request_language
    earlier_pages = snapshot.get_targets(context.history[-MERGED_PAGE_COUNT:])
    earlier_pages += [snapshot.find_page(context.site, path) for path in query.seeds]
    return next((page.language for page in reversed(earlier_pages) if page), "")


def _select_trail(context: VisitContext, query: RecommendationQuery) -> list[ScoredLink]:
    page_ids = context.snapshot.get_list("trail", context.page_id)
    if context.page is None or not isinstance(page_ids, tuple):
        return []
    links, read_ids, language = [], {context.page_id, *context.history}, context.page.language
    for page in context.snapshot.get_targets(page_ids[: query.size]):
        # Skipping a page would join two that nobody went between, so the trail ends there.
        if (
            not page
            or page.navigation
            or page.page_type == PageType.FORM
            or page.id in read_ids
            or (language and page.language not in ("", language))
        ):
            break
        read_ids.add(page.id)
        links.append(ScoredLink(page, 1.0, TRAIL, 1.0))
    return links
