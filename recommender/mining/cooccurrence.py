"""Exact counts over visits, which are additive over any partition of those visits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import add, neg

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.mining.sparse import Matrix
from recommender.mining.visits import GAP, Visits


@dataclass(frozen=True)
class Counts:
    """Each matrix is (page_count, page_count) integers, from source to target."""

    visit_count: int
    """The visits with two or more distinct pages. No other visit is in any count."""
    cooccurrences: Matrix
    """The visits with both pages; on the diagonal, the visits with the page."""
    steps: Matrix
    """The steps from one page directly to another."""
    recommended_cooccurrences: Matrix
    """The part of `cooccurrences` in which a recommendation led to the target."""
    recommended_steps: Matrix
    """The part of `steps` that followed a recommendation."""

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return self.cooccurrences, self.steps, self.recommended_cooccurrences, self.recommended_steps

    @property
    def nnz(self) -> int:
        return sum(matrix.nnz for matrix in self.matrices)

    def map_matrices(self, function: Callable[[Matrix], Matrix]) -> Counts:
        return Counts(self.visit_count, *map(function, self.matrices))

    def __add__(self, other: Counts) -> Counts:
        return Counts(self.visit_count + other.visit_count, *map(add, self.matrices, other.matrices))

    def __neg__(self) -> Counts:
        return Counts(-self.visit_count, *map(neg, self.matrices))


def count_cooccurrences(visits: Visits) -> Counts:
    pages, visit_indices = visits.pages, get_visit_indices(visits)
    is_known = pages != GAP
    is_recommended = is_known & visits.from_recommendation
    shape, square = (len(visits), visits.page_count), (visits.page_count, visits.page_count)
    incidence = count_pairs(visit_indices[is_known], pages[is_known], shape).sign()
    is_counted = np.diff(incidence.indptr) >= 2
    incidence = incidence[is_counted]
    recommended = count_pairs(visit_indices[is_recommended], pages[is_recommended], shape).sign()[is_counted]

    (steps,) = iter_view_pairs(visits, 1, is_known)
    recommended_steps = steps[visits.from_recommendation[steps + 1]]
    return Counts(
        int(is_counted.sum()),
        # The product is symmetric, and transposing is the fastest way to sort its rows.
        (incidence.T.tocsr() @ incidence).T.tocsr(),
        count_pairs(pages[steps], pages[steps + 1], square),
        (recommended.T.tocsr() @ incidence).T.tocsr(),
        count_pairs(pages[recommended_steps], pages[recommended_steps + 1], square),
    )


def get_visit_indices(visits: Visits) -> NDArray[np.int32]:
    return np.repeat(np.arange(len(visits), dtype=np.int32), np.diff(visits.starts))


def mark_first_views(visits: Visits) -> NDArray[np.bool_]:
    """Return a (views,) mask of each visit's first view of each page."""
    keys = get_visit_indices(visits).astype(np.int64) * (visits.page_count - GAP) + visits.pages
    is_first = np.zeros(len(keys), np.bool_)
    is_first[np.unique(keys, return_index=True)[1]] = True
    is_first[visits.pages == GAP] = False
    return is_first


def iter_view_pairs(
    visits: Visits, max_distance: int, is_target: NDArray[np.bool_]
) -> Iterator[NDArray[np.intp]]:
    """For each distance from 1, yield the views that far before an `is_target` view of another page."""
    visit_indices, pages = get_visit_indices(visits), visits.pages
    is_known = pages != GAP
    for distance in range(1, max_distance + 1):
        source, target = slice(None, -distance), slice(distance, None)
        is_pair = (visit_indices[source] == visit_indices[target]) & (pages[source] != pages[target])
        yield np.flatnonzero(is_pair & is_known[source] & is_target[target])


def count_pairs(rows: NDArray[np.int32], columns: NDArray[np.int32], shape: tuple[int, int]) -> Matrix:
    """Count the occurrences of each (row, column)."""
    return csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=shape)
