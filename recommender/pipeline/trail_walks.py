"""Count how often each trail was walked, without reading every visit in a routine run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recommender.mining.navigation_counts import Hashes, count_walks, hash_sequences
from recommender.mining.sparse import Indices
from recommender.pipeline.counting import MAX_BATCH_VISITS
from recommender.pipeline.loading import PageIndex, load_visits
from recommender.pipeline.periods import Period, batch_periods

UNCOUNTED = -1
MAX_RECOUNTED_VISITS = 100_000
"""A site with no more stored visits than this is counted from scratch in each run."""

type WalkCounts = list[NDArray[np.int64]]
"""For each length of trail, a count or UNCOUNTED for each trail."""


@dataclass(frozen=True)
class StoredWalks:
    """Walk counts by trail, for a later run to add to."""

    sorted_hashes: Hashes
    counts: NDArray[np.int64]

    @classmethod
    def from_counts(cls, trails_by_length: list[Indices], counts: WalkCounts) -> StoredWalks:
        # The sentinel sorts last, so that every search has a row to compare with.
        hashes = np.concatenate([*map(hash_sequences, trails_by_length), np.full(1, 2**64 - 1, np.uint64)])
        order = np.argsort(hashes)
        return cls(hashes[order], np.concatenate([*counts, [UNCOUNTED]])[order])

    def add_counts(self, trails_by_length: list[Indices], added: WalkCounts) -> WalkCounts:
        """Return the stored counts plus `added`. A trail that is not stored is UNCOUNTED."""
        totals = []
        for hashes, counts in zip(map(hash_sequences, trails_by_length), added, strict=True):
            rows = np.searchsorted(self.sorted_hashes, hashes)
            totals.append(np.where(self.sorted_hashes[rows] == hashes, self.counts[rows] + counts, UNCOUNTED))
        return totals


def count_stored_walks(
    site: str, periods: Sequence[Period], page_index: PageIndex, trails_by_length: list[Indices]
) -> WalkCounts:
    """Count the walks in the visits of `periods`. `trails_by_length` has page ids."""
    totals = [np.zeros(len(trails), np.int64) for trails in trails_by_length]
    for batch in batch_periods(periods if totals else [], MAX_BATCH_VISITS):
        visits = page_index.index_visits(load_visits(site, batch))
        # GAP is -1, which selects the padding.
        page_ids = np.pad(page_index.ids, (0, 1))[visits.pages]
        for total, counts in zip(totals, count_walks(page_ids, visits.starts, trails_by_length), strict=True):
            total += counts
    return totals
