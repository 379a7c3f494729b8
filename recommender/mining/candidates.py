"""Select each source page's most probable targets, and compute the features of each pair."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, vstack

from recommender.mining.features import Floats, SiteFeatures
from recommender.mining.path_features import compute_path_features
from recommender.mining.sparse import (
    Indices,
    Matrix,
    filter_entries,
    get_row_indices,
    keep_top_entries,
    normalize_rows,
    select_top_entries,
    split_by_cost,
)
from recommender.ranking.codec import MAX_TARGETS

PRIOR_WEIGHTS = {
    "next": 0.08,
    "onward": 0.16,
    "ahead": 0.08,
    "behind": 0.04,
    "direct": 0.08,
    "recent": 0.12,
    "indirect": 0.2,
    "nearby": 0.03,
    "similar": 0.2,
    "popular": 0.01,
}
"""The fixed mix of signals. It selects the candidates, and ranks them until a model is fitted."""
SMOOTHING = {"next": 2, "onward": 2, "ahead": 2, "behind": 2, "direct": 2, "recent": 0.4}
"""The signals that are counts, each with the pseudo-count that is added to its row sums."""
MIN_CAPACITY = 64
"""A list holds at most this many targets plus one for each visit to its page."""
MAX_INDEX_TARGETS = 5
"""Limit on the index pages in a list, so that filtering them out leaves enough items."""
FEATURE_COUNT = 46
BLOCK_ROWS, BLOCK_ENTRIES = 256, 1_000_000


@dataclass(frozen=True)
class Candidates:
    sources: Indices
    prior: Matrix
    """(sources, size) scores under PRIOR_WEIGHTS, descending in each row. A stored entry is a "pair"."""
    signals: Floats
    """(PRIOR_WEIGHTS, pairs) each signal's estimate of the probability that the target is next."""
    counts: dict[str, Floats]
    """(pairs,) the raw count of each signal in SMOOTHING."""
    features: Floats
    """(FEATURE_COUNT, pairs) the network's input."""


class SparseLookup:
    """Constant-time lookup of entries in a matrix with few rows, by a dense table of its used columns."""

    def __init__(self, matrix: Matrix) -> None:
        is_used = np.zeros(matrix.shape[1], np.bool_)
        is_used[matrix.indices] = True
        self.columns, self.missing = np.cumsum(is_used, dtype=np.int32) * is_used, matrix.nnz
        self.width = np.int32(is_used.sum() + 1)
        self.table = np.full(matrix.shape[0] * self.width, self.missing, np.min_scalar_type(self.missing))
        self.table[self._get_offsets(get_row_indices(matrix), matrix.indices)] = np.arange(matrix.nnz)

    def _get_offsets(self, rows: Indices, columns: Indices) -> Indices:
        return rows * self.width + self.columns.take(columns)

    def find_entries(self, rows: Indices, columns: Indices) -> Indices:
        """Return each entry's index in the matrix's data, or `missing`."""
        return self.table.take(self._get_offsets(rows, columns))

    def align_values(self, other: Matrix) -> Floats:
        """Return the value of `other` at each of the matrix's entries."""
        values = np.zeros(self.missing + 1, np.float32)
        values[self.find_entries(get_row_indices(other), other.indices)] = other.data
        return values[:-1]


def generate_candidates(site: SiteFeatures, sources: Indices) -> Iterator[Candidates]:
    """Yield the candidates of `sources` in blocks of bounded memory."""
    costs = np.diff(site.direct.indptr)[sources] + BLOCK_ENTRIES // BLOCK_ROWS
    for span in split_by_cost(costs, BLOCK_ENTRIES):
        yield _build_block(site, sources[span])


def _build_block(site: SiteFeatures, sources: Indices) -> Candidates:
    count_rows = {name: getattr(site, name)[sources] for name in SMOOTHING}
    signal_rows = {name: normalize_rows(count_rows[name], SMOOTHING[name]) for name in SMOOTHING} | {
        # The paper's two hops, but with rows that sum to 1: dividing by max_T makes them negligible.
        "indirect": site.neighbours[sources] @ site.neighbours,
        "nearby": site.nearby[sources],
        "similar": site.similar[sources],
        "popular": site.popular[(site.visit_counts[sources] > 0).astype(np.int32)],
    }
    prior = _select_targets(site, sources, signal_rows)
    lookup, lengths = SparseLookup(prior), np.diff(prior.indptr)
    counts = {name: lookup.align_values(rows) for name, rows in count_rows.items()}
    signals = np.stack(
        [
            counts[name] / np.repeat(count_rows[name].sum(axis=1) + np.float32(SMOOTHING[name]), lengths)
            if name in counts
            else lookup.align_values(signal_rows[name])
            for name in PRIOR_WEIGHTS
        ]
    )
    counts["back"] = lookup.align_values(site.back[sources])
    return Candidates(
        sources, prior, signals, counts, _compute_features(site, sources, prior, signals, counts)
    )


def _select_targets(site: SiteFeatures, sources: Indices, signal_rows: dict[str, Matrix]) -> Matrix:
    # One sparse product computes the weighted sum in a single pass.
    identity = eye_array(len(sources), dtype=np.float32, format="csr")
    weights = hstack([identity * np.float32(weight) for weight in PRIOR_WEIGHTS.values()], format="csr")
    prior = csr_array(weights @ vstack([signal_rows[name] for name in PRIOR_WEIGHTS], format="csr"))
    pair_sources = np.repeat(sources, np.diff(prior.indptr))
    allowed = site.eligible.take(prior.indices) & (prior.indices != pair_sources)
    if site.language.any():
        source_language, target_language = site.language.take(pair_sources), site.language.take(prior.indices)
        allowed &= (source_language == target_language) | (source_language == 0) | (target_language == 0)
    is_index = allowed & ~site.is_item.take(prior.indices)
    index_pairs, index_targets = np.flatnonzero(is_index), filter_entries(prior, is_index)
    allowed[index_pairs] = False
    allowed[index_pairs[select_top_entries(index_targets, index_targets.data, MAX_INDEX_TARGETS)[0]]] = True
    prior = keep_top_entries(filter_entries(prior, allowed), MAX_TARGETS)
    rows = get_row_indices(prior)
    capacities = MIN_CAPACITY + site.visit_counts[sources]
    return filter_entries(prior, np.arange(prior.nnz) - prior.indptr[rows] < capacities[rows])


def _compute_features(
    site: SiteFeatures, sources: Indices, prior: Matrix, signals: Floats, counts: dict[str, Floats]
) -> Floats:
    lengths = np.diff(prior.indptr)
    ranks = np.arange(1, prior.nnz + 1) - np.repeat(prior.indptr[:-1], lengths)
    target_visits = site.visit_counts.take(prior.indices) + 1
    # Dividing by the target's visits separates pages specific to this source from globally popular ones.
    lifts = [values / target_visits for values in (counts["direct"] + 0.2, counts["next"] + 0.2, prior.data)]
    magnitudes = [
        prior.data,
        ranks,
        *(signals / prior.data + 0.05),
        *(values + 0.3 for values in counts.values()),
        *lifts,
    ]
    return np.vstack(
        [
            np.log(np.stack(magnitudes, dtype=np.float32)),
            np.repeat(site.page_features[:, sources], lengths, axis=1),
            site.page_features.take(prior.indices, axis=1),
            *compute_path_features(
                np.repeat(site.path_codes[:, sources], lengths, axis=1),
                site.path_codes.take(prior.indices, axis=1),
            ),
        ]
    )
