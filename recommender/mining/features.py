"""The blend's site-wide inputs, computed once and shared by all blocks of source pages."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.mining.content import MIN_STRONG_SIMILARITY
from recommender.mining.cooccurrence import Counts, iter_view_pairs, mark_first_views
from recommender.mining.drift import discount_drifted_views
from recommender.mining.path_features import encode_paths, find_path_neighbours
from recommender.mining.sparse import (
    Indices,
    Matrix,
    filter_entries,
    get_row_indices,
    keep_top_entries,
    normalize_rows,
    stack_row_blocks,
)
from recommender.mining.steps import Steps, find_skipping_steps
from recommender.mining.translations import add_translated_visits
from recommender.mining.visits import GAP, Visits

MAX_RECENT_VISITS, MAX_RECENT_VIEWS = 200_000, 2_000_000
"""Limits on the newest visits from which the order and recency signals are computed."""
RECOMMENDED_VIEW_WEIGHT = 0.2
"""Weight of a page view that came from a recommendation."""
MIN_AGE_SPAN = 200
"""Ages are normalized by at least this many views, so that recency has little effect on tiny inputs."""
MIN_DRIFT_DAYS = 3
"""Drift detection needs this many distinct days, because a file without timestamps may be in any order."""
WINDOW_SIZE = 8
NEIGHBOUR_COUNT = 16
RARE_PAIR_RATIO = 2000
"""A target in fewer than 1 / RARE_PAIR_RATIO of a source's visits is dropped from `direct`."""
DENSE_ROW_LENGTH = 1000
"""In a row with more entries than this, targets with a count of 1 are dropped too."""
SIMILARITY_HALF_VISITS = 5
"""Number of visits to a source at which its content similarities are halved."""

type Floats = NDArray[np.float32]


@dataclass(frozen=True)
class SiteMetadata:
    """Pages are indexed in order of discovery, so the newest are last."""

    eligible: NDArray[np.bool_]
    """(size,) whether the page may be a target."""
    language: Indices
    """(size,) language codes, 0 for unknown."""
    similar: Matrix | None = None
    """From `content.compute_similarities`."""
    path_codes: Indices | None = None
    """From `path_features.encode_paths`."""
    day_count: int = 0
    """Number of distinct days with visits."""
    is_item: NDArray[np.bool_] | None = None
    """(size,) False for index pages and form pages. None means that every page is an item."""
    translation_group: Indices | None = None
    """(size,) the index of the first page among each page and its translations."""

    def get_item_mask(self) -> NDArray[np.bool_]:
        return np.ones_like(self.eligible) if self.is_item is None else self.is_item


@dataclass(frozen=True)
class SiteFeatures:
    """Matrices are (size, size), from source to target. The last axis of an array is the page."""

    next: Matrix
    back: Matrix
    """The transposed step counts."""
    onward: Matrix
    """Recent steps to a page that was new to its visit."""
    ahead: Matrix
    behind: Matrix
    recent: Matrix
    direct: Matrix
    neighbours: Matrix
    """One hop of the indirect signal."""
    nearby: Matrix
    similar: Matrix
    strong_matches: Matrix
    """Whether either page has a similarity of MIN_STRONG_SIMILARITY to the other."""
    popular: Matrix
    """(2, size): row 0, for an unvisited source, is empty; row 1 has the most visited pages."""
    trigrams: Matrix
    """(size, size²) counts from a page to previous page × size + next page."""
    visit_counts: Floats
    page_features: Floats
    drifted: NDArray[np.bool_]
    promoted_pages: Indices
    """The new page that each page's list promotes, or GAP."""
    path_codes: Indices
    eligible: NDArray[np.bool_]
    is_item: NDArray[np.bool_]
    language: Indices


def build_site_features(counts: Counts, recent: Visits, site: SiteMetadata) -> SiteFeatures:
    """`recent` holds the newest of the visits in `counts`, oldest first."""
    recent = keep_recent_views(recent)
    if site.translation_group is not None:
        counts, recent = add_translated_visits(counts, recent, site.translation_group, site.language)
    direct = _build_direct_counts(counts)
    steps, visit_counts = _discount_recommended(counts.steps, counts.recommended_steps), direct.diagonal()
    # Only a page that is new to its visit could have been recommended.
    weights = get_view_weights(recent) * mark_first_views(recent)
    ages = np.linspace(min(len(weights) / MIN_AGE_SPAN, 1), 0, len(weights), dtype=np.float32)
    drift_weights, drifted = weights, np.zeros(recent.page_count, np.bool_)
    if site.day_count >= MIN_DRIFT_DAYS:
        drift_weights, drifted = discount_drifted_views(recent, weights)
    is_item = site.get_item_mask()
    skips = find_skipping_steps(recent, is_item, weights > 0)
    order_counts = _count_ordered_pairs(recent, skips, drift_weights, ages)
    steps = steps + _sum_steps(recent, skips, weights)
    onward = order_counts["onward"]
    popularity = visit_counts * (site.eligible & is_item) / np.float32(visit_counts.sum() + 20)
    path_codes = encode_paths([""] * recent.page_count) if site.path_codes is None else site.path_codes
    similarities = csr_array(steps.shape, dtype=np.float32) if site.similar is None else site.similar
    similar, promoted_pages = _build_content_signal(
        similarities, site.eligible & is_item, visit_counts, recent
    )
    return SiteFeatures(
        **order_counts,
        next=filter_entries(steps, ~drifted[get_row_indices(steps)])
        + filter_entries(onward, drifted[get_row_indices(onward)]),
        back=steps.T.tocsr(),
        direct=direct,
        neighbours=normalize_rows(_find_neighbours(order_counts, visit_counts)),
        nearby=normalize_rows(
            find_path_neighbours(path_codes, (visit_counts > 0) & (site.path_codes is not None))
        ),
        similar=similar,
        strong_matches=similarities.maximum(similarities.T.tocsr()) >= MIN_STRONG_SIMILARITY,
        popular=keep_top_entries(csr_array(np.stack([popularity * 0, popularity])), 10),
        visit_counts=visit_counts,
        page_features=_compute_page_features(recent, weights, ages, steps, direct),
        drifted=drifted,
        promoted_pages=promoted_pages,
        path_codes=path_codes,
        eligible=site.eligible,
        is_item=is_item,
        language=site.language,
    )


def keep_recent_views(visits: Visits) -> Visits:
    return visits[int(np.searchsorted(visits.starts[:-1], len(visits.pages) - MAX_RECENT_VIEWS)) :]


def get_view_weights(visits: Visits) -> Floats:
    return np.where(visits.from_recommendation, np.float32(RECOMMENDED_VIEW_WEIGHT), np.float32(1))


def subtract_counts(counts: Counts, held_out: Counts) -> Counts:
    """Return counts − held_out, without the rare pairs that `build_site_features` would drop."""
    together = stack_row_blocks(
        lambda rows: _drop_rare_pairs(counts.cooccurrences[rows] - held_out.cooccurrences[rows], rows),
        np.diff(counts.cooccurrences.indptr) + 1,
    )
    return Counts(
        counts.visit_count - held_out.visit_count,
        together,
        counts.steps - held_out.steps,
        counts.recommended_cooccurrences - held_out.recommended_cooccurrences,
        counts.recommended_steps - held_out.recommended_steps,
    )


def _drop_rare_pairs(block: Matrix, rows: slice) -> Matrix:
    """`block` holds `rows` of the co-occurrence matrix."""
    lengths = np.diff(block.indptr)
    thresholds = np.maximum(block.diagonal(rows.start) // RARE_PAIR_RATIO, lengths > DENSE_ROW_LENGTH)
    return filter_entries(block, block.data > np.repeat(thresholds, lengths))


def _build_direct_counts(counts: Counts) -> Matrix:
    together, recommended = counts.cooccurrences, counts.recommended_cooccurrences
    return stack_row_blocks(
        lambda rows: _discount_recommended(_drop_rare_pairs(together[rows], rows), recommended[rows]),
        np.diff(together.indptr) + 1,
    )


def _find_neighbours(order_counts: dict[str, Matrix], visit_counts: Floats) -> Matrix:
    """Return each page's NEIGHBOUR_COUNT closest pages within visits."""
    # Penalize popular targets, which are close to every page.
    rarity = (visit_counts + 1) ** -0.25

    def build_rows(rows: slice) -> Matrix:
        onward, ahead, behind, recent = (
            order_counts[name][rows] for name in ("onward", "ahead", "behind", "recent")
        )
        proximity = onward + ahead + behind * np.float32(0.5) + recent * np.float32(2)
        proximity.data *= rarity[proximity.indices]
        return keep_top_entries(proximity, NEIGHBOUR_COUNT)

    return stack_row_blocks(build_rows, np.diff(order_counts["behind"].indptr) + 1)


def _discount_recommended(total: Matrix, recommended: Matrix) -> Matrix:
    """Weight the `recommended` part of `total` by RECOMMENDED_VIEW_WEIGHT."""
    weighted = csr_array((total.data.astype(np.float32), total.indices, total.indptr), total.shape)
    if recommended.nnz:
        weighted = weighted - recommended.astype(np.float32) * np.float32(1 - RECOMMENDED_VIEW_WEIGHT)
        weighted = filter_entries(weighted, weighted.data > 0)
    return weighted


def _sum_steps(visits: Visits, steps: Steps, weights: Floats) -> Matrix:
    """Sum the weights of the target views, by source page and target page."""
    pages = visits.pages[steps.source_views], visits.pages[steps.target_views]
    return csr_array((weights[steps.target_views], pages), (visits.page_count, visits.page_count))


def _count_ordered_pairs(recent: Visits, skips: Steps, weights: Floats, ages: Floats) -> dict[str, Matrix]:
    """Return the order-dependent matrices, keyed by their SiteFeatures field. `skips` count as adjacent."""
    pages, size = recent.pages, recent.page_count
    pairs_by_distance = iter_view_pairs(recent, WINDOW_SIZE, weights > 0)
    decayed_weights = weights * np.exp(-8 * ages)
    adjacent = next(pairs_by_distance)
    steps = Steps(np.r_[adjacent, skips.source_views], np.r_[adjacent + 1, skips.target_views])
    onward, decayed = _sum_steps(recent, steps, weights), _sum_steps(recent, steps, decayed_weights)
    ahead = csr_array((size, size)).astype(np.float32)
    for distance, views in enumerate(pairs_by_distance, 2):
        pairs = Steps(views, views + distance)
        ahead = ahead + _sum_steps(recent, pairs, weights / np.float32(distance - 1))
        if distance <= WINDOW_SIZE // 2:
            decayed = decayed + _sum_steps(recent, pairs, decayed_weights / np.float32(distance))
    is_landing = np.isin(steps.source_views, recent.starts, kind="table")
    has_previous = ~is_landing & (pages[steps.source_views - 1] != GAP)
    middle, last = steps.source_views[has_previous], steps.target_views[has_previous]
    trigram_columns = pages[middle - 1].astype(np.int64) * size + pages[last]
    return {
        "onward": onward,
        "ahead": ahead,
        "behind": (onward + ahead).T.tocsr(),
        "recent": decayed + decayed.T.tocsr() * np.float32(0.5),
        "trigrams": csr_array((weights[last], (pages[middle], trigram_columns)), (size, size * size)),
    }


def _compute_page_features(
    recent: Visits, weights: Floats, ages: Floats, steps: Matrix, direct: Matrix
) -> Floats:
    """Return (features, size) logarithms: traffic, exit and entry rates, branching, and three trends."""

    def sum_by_page(values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(recent.pages - GAP, values, recent.page_count - GAP)[-GAP:]

    visit_counts, outgoing_steps, view_counts = direct.diagonal(), steps.sum(axis=1), sum_by_page(weights)
    is_landing = np.isin(np.arange(len(weights)), recent.starts, kind="table")
    features = [
        visit_counts + 1,
        (outgoing_steps + 1) / (visit_counts + 2),
        (steps.sum(axis=0) + 1) / (visit_counts + 2),
        (np.diff(steps.indptr) + 1) / (outgoing_steps + 1),
        (direct.sum(axis=1) + 4) / (visit_counts + 1),
        (sum_by_page(weights * is_landing) + 0.5) / (view_counts + 2),
    ]
    for decay_rate in 8, 60, 400:
        # The floor avoids subnormal numbers, which are slow.
        trend = sum_by_page(weights * np.exp(np.maximum(-decay_rate * ages, -30)))
        features.append((trend + 0.3) / (view_counts / decay_rate + 0.3))
    return np.array(np.log(features), np.float32)


def _build_content_signal(
    similar: Matrix, is_target: NDArray[np.bool_], visit_counts: Floats, recent: Visits
) -> tuple[Matrix, Indices]:
    """Return the `similar` signal, attenuated by visits, and the new page that each page promotes.

    A new page has no counts, so the most visited pages similar to it reserve it a position.
    """
    size = len(visit_counts)
    # A page discovered before one in the older half of the visits is unvisited, not new.
    last_established = int(recent[: len(recent) // 2].pages.max(initial=GAP))
    first_new = max(last_established + 1, size - max(10, size // 20))
    is_new = is_target & (visit_counts < 3) & (np.arange(size) >= first_new)
    promoters = filter_entries(
        similar, is_new[get_row_indices(similar)] & (visit_counts[similar.indices] >= 3)
    )
    promoters.data = promoters.data * np.log1p(visit_counts[promoters.indices]) ** 0.5
    promoters = keep_top_entries(promoters, 3)
    promoted_pages = np.full(size, GAP, np.int32)
    np.maximum.at(promoted_pages, promoters.indices, get_row_indices(promoters))
    sources = np.flatnonzero(promoted_pages != GAP).astype(np.int32)
    # 0.11 is just enough to enter the head of the list.
    bonus = csr_array(
        (np.full(len(sources), 0.11, np.float32), (sources, promoted_pages[sources])), (size, size)
    )
    signal = normalize_rows(similar.power(2))
    signal.data *= SIMILARITY_HALF_VISITS / (SIMILARITY_HALF_VISITS + visit_counts[get_row_indices(signal)])
    return signal + bonus, promoted_pages
