"""Incremental counting: counts are additive, so a run counts only the difference from the stored totals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from recommender.mining.cooccurrence import Counts, count_cooccurrences, get_visit_indices
from recommender.mining.navigation_counts import count_page_traffic
from recommender.mining.sparse import THREAD_COUNT, Indices, Matrix, map_threaded, sum_sparse
from recommender.mining.visits import Visits
from recommender.pipeline.loading import MAX_PAGE_ID, PageIndex, filter_visits_by_pages, load_visits
from recommender.pipeline.periods import Period, batch_periods, count_visits

MAX_BATCH_VISITS = 500_000


@dataclass(frozen=True)
class Totals:
    counts: Counts
    stored_visits: Matrix
    """(1, MAX_PAGE_ID) the stored visits that contain each page id, recommendable or not."""
    traffic: Matrix
    """(4, MAX_PAGE_ID) the visits, page views, entrances and exits of each recommendable page id."""

    @property
    def nnz(self) -> int:
        return self.counts.nnz

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            self.counts + other.counts, self.stored_visits + other.stored_visits, self.traffic + other.traffic
        )

    def __neg__(self) -> Totals:
        return Totals(-self.counts, -self.stored_visits, -self.traffic)


@dataclass(frozen=True)
class IndexChange:
    """The page index of the stored totals, and the current one."""

    old: PageIndex
    new: PageIndex
    changed_ids: Indices
    """The counted ids that now resolve to another page, or have become or stopped being gaps."""

    @classmethod
    def from_indexes(cls, old: PageIndex, new: PageIndex, counted_ids: Indices) -> IndexChange:
        return cls(old, new, counted_ids[old.resolve_ids(counted_ids) != new.resolve_ids(counted_ids)])

    def reindex_totals(self, totals: Totals) -> Totals:
        counts = totals.counts.map_matrices(lambda matrix: self.new.reindex_matrix(matrix, self.old))
        return replace(totals, counts=counts)


@dataclass(frozen=True)
class CountBatch:
    operation: Literal["add", "recount", "subtract"]
    """`recount` applies only to the visits that contain a changed page."""
    periods: list[Period]


def count_difference(
    site: str, batch: CountBatch, change: IndexChange, report_progress: Callable[[float], None]
) -> Totals:
    """Return what `batch` adds to the totals."""

    def count_chunk(visits: Visits) -> Totals:
        if batch.operation == "recount":
            visits = filter_visits_by_pages(visits, change.changed_ids)
        terms = [] if batch.operation == "subtract" else [count_totals(visits, change.new)]
        if batch.operation != "add":
            terms.append(-change.reindex_totals(count_totals(visits, change.old)))
        return sum_sparse(terms)

    def iter_chunks() -> Iterator[Visits]:
        chunk_size = min(MAX_BATCH_VISITS, count_visits(batch.periods) // THREAD_COUNT + 10_000)
        chunks = list(batch_periods(batch.periods, chunk_size))
        for index, periods in enumerate(chunks):
            report_progress(index / len(chunks))
            yield load_visits(site, periods)

    return sum_sparse(map_threaded(count_chunk, iter_chunks()))


def count_totals(stored: Visits, page_index: PageIndex) -> Totals:
    keys = np.sort(stored.pages.astype(np.int64) << 32 | get_visit_indices(stored))
    ids, visit_counts = np.unique(keys[np.diff(keys, prepend=-1) != 0] >> 32, return_counts=True)
    stored_visits = csr_array((visit_counts.astype(np.int32), ids, [0, len(ids)]), shape=(1, MAX_PAGE_ID))
    visits = page_index.index_visits(stored)
    by_index = csr_array(count_page_traffic(visits))
    traffic = csr_array((by_index.data, page_index.ids[by_index.indices], by_index.indptr), (4, MAX_PAGE_ID))
    return Totals(count_cooccurrences(visits), stored_visits, traffic)
