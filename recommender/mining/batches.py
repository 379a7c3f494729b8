"""Lay out held-out steps as `ranking.scoring.merge_scores` reads them, so that training fits its sum.

All SCORED_TARGET_COUNT targets of a page are candidates here, because the head depends on the fitted model.
"""

from dataclasses import dataclass

import numpy as np

from recommender.mining.candidates import FEATURE_COUNT, MIN_CAPACITY, PRIOR_WEIGHTS, generate_candidates
from recommender.mining.features import Floats, SiteFeatures, get_view_weights
from recommender.mining.network import OUTPUT_SIZE, SCORED_TARGET_COUNT, compute_log_lifts
from recommender.mining.sparse import Indices, concatenate_ranges
from recommender.mining.steps import (
    MAX_STEPS_PER_VISIT,
    find_training_steps,
    get_histories,
    get_history_lengths,
)
from recommender.mining.visits import GAP, Visits
from recommender.ranking import codec
from recommender.ranking.codec import MERGED_PAGE_COUNT

_UNASSIGNED, _SEEN = -1, -2


@dataclass(frozen=True)
class CandidateTable:
    """The concatenated candidates of a set of pages."""

    starts: Indices
    lengths: Indices
    """(size + 1,) each page's range of pairs. The last range is GAP's, and is empty."""
    targets: Indices
    prior_scores: Floats
    signals: Floats
    features: Floats
    """(pairs, FEATURE_COUNT)"""


@dataclass(frozen=True)
class Batch:
    """A cell is one candidate at one step. A boost is an earlier page's contribution to a cell."""

    table: CandidateTable
    pairs: Indices
    """The table's pairs that the batch uses. `*_outputs` index their flattened network outputs."""
    positive_cells: Indices
    """The cell of the actual next page, for each step whose weight is not 0."""
    step_weights: Floats
    """(steps,) 0 where the next page is not a candidate."""
    cell_steps: Indices
    cell_outputs: Indices
    cell_distances: Indices
    boost_cells: Indices
    boost_outputs: Indices
    boost_weight_indices: Indices
    """(visit length − 1) × MERGED_PAGE_COUNT + distance"""
    trigram_cells: Indices
    trigram_lifts: Floats
    """The cells with a trigram count, and their `network.compute_log_lifts`."""

    def get_positive_signals(self) -> Floats:
        """Return (positive cells, PRIOR_WEIGHTS) signals."""
        return self.table.signals[self.pairs[self.cell_outputs[self.positive_cells] // OUTPUT_SIZE]]

    def get_positive_weights(self) -> Floats:
        return self.step_weights[self.step_weights > 0]


def build_batches(site: SiteFeatures, visits: Visits, batch_size: int) -> list[Batch]:
    """`visits` must not be counted in `site`."""
    source_views, target_views = find_training_steps(visits, site.is_item)
    lengths = get_history_lengths(visits, source_views)
    histories = get_histories(visits, source_views, MAX_STEPS_PER_VISIT)
    table = _build_table(site, np.setdiff1d(histories[:, :MERGED_PAGE_COUNT], [GAP]))
    next_pages, weights = visits.pages[target_views], get_view_weights(visits)[target_views]
    cell_buffer = np.full((batch_size, visits.page_count + 1), _UNASSIGNED, np.int16)
    return [
        _build_batch(
            site, table, cell_buffer, histories[span], lengths[span], next_pages[span], weights[span]
        )
        for span in (slice(start, start + batch_size) for start in range(0, len(next_pages), batch_size))
    ]


def _build_table(site: SiteFeatures, sources: Indices) -> CandidateTable:
    capacity = int(np.minimum(site.visit_counts[sources] + MIN_CAPACITY + 1, codec.MAX_TARGETS).sum())
    lengths, end = np.zeros(len(site.visit_counts) + 1, np.int32), 0
    targets, prior_scores = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    signals = np.empty((capacity, len(PRIOR_WEIGHTS)), np.float32)
    features = np.empty((capacity, FEATURE_COUNT), np.float32)
    for block in generate_candidates(site, sources):
        span = slice(end, end := end + block.prior.nnz)
        lengths[block.sources] = np.diff(block.prior.indptr)
        targets[span], prior_scores[span] = block.prior.indices, block.prior.data
        signals[span], features[span] = block.signals.T, block.features.T
    starts = np.cumsum(lengths) - lengths
    return CandidateTable(starts, lengths, targets[:end], prior_scores[:end], signals[:end], features[:end])


def _build_batch(
    site: SiteFeatures,
    table: CandidateTable,
    cell_buffer: Indices,
    histories: Indices,
    lengths: Indices,
    next_pages: Indices,
    weights: Floats,
) -> Batch:
    """`histories` has each step's pages, newest first. `cell_buffer` is reusable (step, page) memory."""
    step_indices = np.arange(len(histories))
    cell_buffer[step_indices[:, None], histories] = _SEEN
    cell_groups, boost_groups, cell_count = [], [], 0
    is_head_full = table.lengths[histories[:, 0]] >= codec.HEAD_SIZE
    for distance in range(MERGED_PAGE_COUNT):
        pages = histories[:, distance]
        pages = np.where((histories[:, :distance] == pages[:, None]).any(axis=1), GAP, pages)
        pair_counts = np.minimum(table.lengths[pages], codec.MAX_TARGETS if distance else SCORED_TARGET_COUNT)
        steps = np.repeat(step_indices, pair_counts)
        pairs = concatenate_ranges(table.starts[pages], pair_counts)
        cells = cell_buffer[steps, table.targets[pairs]]
        boosted = np.flatnonzero(cells >= 0)
        boost_groups.append(np.stack([cells[boosted], pairs[boosted], np.full(len(boosted), distance)]))
        carryover = np.where(is_head_full, codec.CARRYOVER_BY_DISTANCE[distance], codec.CARRYOVER_SIZE)
        limits = table.starts[pages] + (carryover if distance else SCORED_TARGET_COUNT)
        added = np.flatnonzero((cells == _UNASSIGNED) & (pairs < np.repeat(limits, pair_counts)))
        cell_buffer[steps[added], table.targets[pairs[added]]] = cell_count + np.arange(len(added))
        cell_count += len(added)
        cell_groups.append(np.stack([steps[added], pairs[added], np.full(len(added), distance)]))
    cell_steps, cell_pairs, cell_distances = np.hstack(cell_groups)
    boost_cells, boost_pairs, boost_distances = np.hstack(boost_groups)
    positive_cells = cell_buffer[step_indices, next_pages].astype(np.intp)
    cell_buffer[cell_steps, table.targets[cell_pairs]] = _UNASSIGNED
    cell_buffer[step_indices[:, None], histories] = _UNASSIGNED

    earlier_counts = np.minimum(lengths, MERGED_PAGE_COUNT) - 1
    is_revisit = (histories[:, 1:MERGED_PAGE_COUNT] == histories[:, :1]).any(axis=1)
    step_columns = np.where(is_revisit, codec.REVISIT_COLUMN, np.take(codec.COLUMN_BY_LENGTH, earlier_counts))
    cell_columns = np.where(cell_distances == 0, step_columns[cell_steps], codec.CARRYOVER_COLUMN)
    boost_columns = codec.COLUMN_COUNT + (boost_distances > 1)
    used_pairs, pair_indices = np.unique(np.concatenate([cell_pairs, boost_pairs]), return_inverse=True)

    trigram_cells = np.flatnonzero((cell_distances == 0) & (histories[cell_steps, 1] != GAP))
    current_pages, previous_pages = histories[cell_steps[trigram_cells], :2].T.astype(np.int64)
    columns = previous_pages * len(site.visit_counts) + table.targets[cell_pairs[trigram_cells]]
    trigram_counts = site.trigrams[current_pages, columns] if len(columns) else np.zeros(0, np.float32)
    trigram_cells, trigram_counts = trigram_cells[trigram_counts > 0], trigram_counts[trigram_counts > 0]
    # All batches of a fit are in memory at once, so the long arrays use narrow types.
    return Batch(
        table,
        used_pairs.astype(np.int32),
        positive_cells[positive_cells >= 0],
        weights * (positive_cells >= 0),
        cell_steps.astype(np.int16),
        (pair_indices[:cell_count] * OUTPUT_SIZE + cell_columns).astype(np.int32),
        cell_distances.astype(np.int8),
        boost_cells.astype(np.int32),
        (pair_indices[cell_count:] * OUTPUT_SIZE + boost_columns).astype(np.int32),
        (earlier_counts[cell_steps[boost_cells]] * MERGED_PAGE_COUNT + boost_distances).astype(np.int8),
        trigram_cells,
        compute_log_lifts(trigram_counts, table.prior_scores[cell_pairs[trigram_cells]]),
    )
