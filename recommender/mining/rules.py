"""Kazienko's direct, indirect and complex rules, as sparse products in blocks of source pages."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.mining.sparse import (
    Indices,
    Matrix,
    filter_entries,
    get_row_indices,
    map_threaded,
    select_top_entries,
    split_by_cost,
)

THRESHOLD_TOLERANCE = 1 - 1e-12
"""Multiplies a threshold, so that rounding never drops a value equal to it."""
MAX_BLOCK_PRODUCTS = 2_000_000
"""The multiplications in one block, which bound the entries of its product."""


@dataclass(frozen=True)
class Thresholds:
    min_visits: int = 2
    min_support: float = 0.0
    min_confidence: float = 0.01
    min_indirect_confidence: float | None = None
    """None means the square of `min_confidence`."""
    alpha: float = 0.5
    max_rules_per_page: int | None = 50


@dataclass(frozen=True)
class Rules:
    """The complex rules of some source pages, source by source, best first and ties by target."""

    sources: Indices
    starts: Indices
    """(sources + 1,) where each source's rules begin in the four arrays below."""
    targets: Indices
    direct: NDArray[np.float64]
    indirect: NDArray[np.float64]
    complex: NDArray[np.float64]
    statistics: dict[str, int]
    """The sizes before truncation: indirect_pairs, indirect_rules and complex_rules."""


def compute_direct_rules(cooccurrences: Matrix, visit_count: int, thresholds: Thresholds) -> Matrix:
    """Return the (page_count, page_count) confidences of the direct rules that meet `thresholds`."""
    min_count = max(
        thresholds.min_visits, int(np.ceil(thresholds.min_support * visit_count * THRESHOLD_TOLERANCE))
    )
    frequent = filter_entries(cooccurrences, cooccurrences.data >= min_count)
    sources = get_row_indices(frequent)
    frequent.data = frequent.data / cooccurrences.diagonal()[sources]
    is_confident = frequent.data >= thresholds.min_confidence * THRESHOLD_TOLERANCE
    direct = filter_entries(frequent, is_confident & (frequent.indices != sources))
    # The order of a row is the order in which its partial confidences are added, and so rounded.
    direct.sort_indices()
    return direct


def compute_max_transitive(direct: Matrix, sources: Indices | None = None) -> int:
    """Return max_T: the most transitive pages from one of `sources` (default: all) to another page."""
    pattern = _build_pattern(direct)
    out_degrees, in_degrees = np.diff(direct.indptr), np.bincount(direct.indices, minlength=direct.shape[1])
    sources = np.arange(direct.shape[0]) if sources is None else sources
    sources = sources[np.argsort(-out_degrees[sources], kind="stable")]
    max_transitive, batch_size = 0, 16
    # A pair's transitive pages are bounded by its source's out-degree and its target's in-degree. So
    # start with the highest out-degrees, and prune the pages that cannot exceed the maximum so far.
    while len(sources := sources[out_degrees[sources] > max_transitive]):
        second_hops = filter_entries(pattern, (in_degrees > max_transitive)[pattern.indices])
        blocks = _split_by_products(pattern, second_hops, sources[:batch_size])
        maxima = map_threaded(partial(_find_max_path_count, pattern, second_hops), blocks)
        max_transitive = max(max_transitive, *maxima)
        sources, batch_size = sources[batch_size:], batch_size * 8
    return max_transitive


def _find_max_path_count(first_hops: Matrix, second_hops: Matrix, sources: Indices) -> int:
    counts = first_hops[sources] @ second_hops
    return int(counts.data.max(initial=0, where=counts.indices != sources[get_row_indices(counts)]))


def compute_complex_rules(
    direct: Matrix, sources: Indices, max_transitive: int, thresholds: Thresholds
) -> Rules:
    first_hops = direct[sources]
    # No page has a direct rule to itself, so a transitive page is never the source or the target.
    sums = first_hops @ direct
    min_indirect = thresholds.min_indirect_confidence
    min_indirect = thresholds.min_confidence**2 if min_indirect is None else min_indirect
    is_self_pair = sums.indices == np.repeat(sources.astype(sums.indices.dtype), np.diff(sums.indptr))
    pair_count = sums.nnz - int(np.count_nonzero(is_self_pair))
    indirect = filter_entries(
        sums, (sums.data >= min_indirect * max_transitive * THRESHOLD_TOLERANCE) & ~is_self_pair
    )
    # One sparse sum aligns the two kinds: direct as the real part, indirect as the imaginary.
    indirect.data = indirect.data / max_transitive * 1j
    combined = first_hops + indirect
    scores = thresholds.alpha * combined.data.real + (1 - thresholds.alpha) * combined.data.imag
    positions, starts = select_top_entries(combined, scores, thresholds.max_rules_per_page)
    values = combined.data[positions]
    statistics = {"indirect_pairs": pair_count, "indirect_rules": indirect.nnz, "complex_rules": combined.nnz}
    return Rules(
        sources, starts, combined.indices[positions], values.real, values.imag, scores[positions], statistics
    )


def split_sources(direct: Matrix, sources: Indices) -> list[Indices]:
    """Split `sources` into blocks whose rules fit in bounded memory."""
    return _split_by_products(_build_pattern(direct), direct, sources)


def _build_pattern(matrix: Matrix) -> Matrix:
    return csr_array((np.ones(matrix.nnz, np.int32), matrix.indices, matrix.indptr), shape=matrix.shape)


def _split_by_products(pattern: Matrix, second_hops: Matrix, sources: Indices) -> list[Indices]:
    costs = pattern[sources] @ (np.diff(second_hops.indptr).astype(np.int64) + 1)
    return [sources[span] for span in split_by_cost(costs + 100, MAX_BLOCK_PRODUCTS)]
