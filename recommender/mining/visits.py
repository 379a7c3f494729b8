"""Visits as flat arrays: the input of every miner."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from recommender.mining.sparse import Indices, concatenate_ranges

GAP = -1


@dataclass(frozen=True)
class Visits:
    """Concatenated visits, oldest first."""

    pages: NDArray[np.int32]
    """(views,) each view's page, below `page_count`, or GAP if the page is not recommendable."""
    starts: NDArray[np.int64]
    """(visits + 1,) where each visit begins in `pages`."""
    from_recommendation: NDArray[np.bool_]
    """(views,) whether the visitor followed a recommendation."""
    page_count: int

    @classmethod
    def from_lists(cls, visits: Iterable[Sequence[int]], page_count: int) -> Visits:
        lists = list(visits)
        pages = np.fromiter(chain.from_iterable(lists), np.int32)
        starts = np.cumsum([0, *map(len, lists)], dtype=np.int64)
        return cls(pages, starts, np.zeros(len(pages), np.bool_), page_count)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, span: slice) -> Visits:
        start, end, _ = span.indices(len(self))
        starts = self.starts[start : max(start, end) + 1]
        views = slice(starts[0], starts[-1])
        return Visits(self.pages[views], starts - starts[0], self.from_recommendation[views], self.page_count)

    def take(self, indices: Indices) -> Visits:
        lengths = np.diff(self.starts)[indices]
        views = concatenate_ranges(self.starts[indices], lengths)
        starts = np.concatenate([[0], np.cumsum(lengths)])
        return Visits(self.pages[views], starts, self.from_recommendation[views], self.page_count)
