"""Load stored visits as arrays, and map page ids to the dense indices that mining uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender import database
from recommender.mining.sparse import Indices, Matrix
from recommender.mining.visits import GAP, Visits
from recommender.models.visits import Visit
from recommender.pipeline.periods import Period, batch_periods

MAX_PAGE_ID = 2**31 - 1
_HEADER = np.dtype([("id", ">i8"), ("started", ">i8"), ("page_bytes", ">i4"), ("position_bytes", ">i4")])
_FROM_PERIOD = f"FROM {Visit._meta.db_table} WHERE site = %s AND day = %s AND id BETWEEN %s AND %s"
# One row of three long strings is read five times as fast as a row for each visit.
_AGGREGATE_SQL = f"""SELECT string_agg(
    int8send(id) || int8send(started) || int4send(length(pages)) || int4send(length(from_recommendation)), ''
), string_agg(pages, ''), string_agg(from_recommendation, '') {_FROM_PERIOD}"""
_ROWS_SQL = f"""SELECT id, started, length(pages), length(from_recommendation), pages, from_recommendation
{_FROM_PERIOD}"""


class VisitsChangedError(Exception):
    pass


@dataclass(frozen=True)
class PageIndex:
    """A site's recommendable pages, indexed from 0 in id order."""

    ids: NDArray[np.int32]
    merged: NDArray[np.int32]
    """(n, 2) the id of a merged page, and the id of its canonical page."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _lookup_table(self) -> NDArray[np.int32]:
        # Zeros use no memory until written, however sparse the ids are. The last entry stays a gap.
        table = np.zeros(max(self.ids.max(initial=0), self.merged.max(initial=0)) + 2, np.int32)
        table[self.ids] = np.arange(len(self)) - GAP
        table[self.merged[:, 0]] = table[self.merged[:, 1]]
        return table

    def get_indices(self, ids: Indices) -> NDArray[np.int32]:
        return self._lookup_table.take(ids, mode="clip") + np.int32(GAP)

    def resolve_ids(self, ids: Indices) -> NDArray[np.int32]:
        """Return the canonical page id for each of `ids`, or 0 for a gap."""
        return np.pad(self.ids, (0, 1))[self.get_indices(ids)]

    def index_visits(self, stored: Visits) -> Visits:
        """Replace ids by indices. A step between two ids of one page is a reload, and is dropped."""
        pages = self.get_indices(stored.pages)
        is_kept = np.diff(pages, prepend=GAP - 1) != 0
        is_kept[stored.starts[stored.starts < len(pages)]] = True
        starts = np.concatenate([[0], np.cumsum(is_kept)])[stored.starts]
        return Visits(pages[is_kept], starts, stored.from_recommendation[is_kept], len(self))

    def reindex_matrix(self, matrix: Matrix, old: PageIndex) -> Matrix:
        """Convert a square matrix from the index `old` to this one, dropping the pages that it lacks."""
        if np.array_equal(old.ids, self.ids):
            return matrix
        is_kept = np.isin(old.ids, self.ids)
        if not is_kept.all():
            matrix = matrix[is_kept][:, is_kept]
        indices = self.get_indices(old.ids[is_kept])
        starts = matrix.indptr[np.searchsorted(indices, np.arange(len(self) + 1))]
        return csr_array((matrix.data, indices[matrix.indices], starts), shape=(len(self), len(self)))


def load_visits(site: str, periods: Sequence[Period], in_order: bool = False) -> Visits:
    """Load the visits of `periods`, with page ids as pages. They are oldest first only with `in_order`."""
    rows = [_fetch_period(site, period) for period in periods]
    header_data, page_data, position_data = (b"".join(row[column] for row in rows) for column in range(3))
    headers, ids = np.frombuffer(header_data, _HEADER), np.frombuffer(page_data, "<i4")
    starts = np.concatenate([[0], np.cumsum(headers["page_bytes"] // 4, dtype=np.int64)])
    positions = np.repeat(starts[:-1], headers["position_bytes"] // 4) + np.frombuffer(position_data, "<i4")
    from_recommendation = np.zeros(len(ids), np.bool_)
    from_recommendation[positions] = True
    visits = Visits(ids, starts, from_recommendation, MAX_PAGE_ID)
    return visits.take(np.lexsort((headers["id"], headers["started"]))) if in_order else visits


def load_newest_visits(site: str, periods: Sequence[Period], max_visits: int) -> Visits:
    newest_periods = next(batch_periods(periods[::-1], max_visits), [])
    return load_visits(site, newest_periods, in_order=True)[-max_visits:]


def _fetch_period(site: str, period: Period) -> Sequence[bytes]:
    """Return the period's concatenated headers, page ids and recommendation positions."""
    parameters = [site, period.day, period.first_id, period.last_id]
    if database.get_connection().vendor == "postgresql":
        columns = [column or b"" for column in database.fetch_rows(_AGGREGATE_SQL, parameters)[0]]
    else:
        rows = database.fetch_rows(_ROWS_SQL, parameters)
        header_data = np.array([row[:4] for row in rows], _HEADER).tobytes()
        columns = [header_data, b"".join(row[4] for row in rows), b"".join(row[5] for row in rows)]
    headers = np.frombuffer(columns[0], _HEADER)
    checksum = headers["id"].sum() + headers["started"].sum()
    if (len(headers), checksum) != (period.visit_count, period.checksum):
        raise VisitsChangedError("Visits were imported or deleted while they were being read.")
    return columns


def filter_visits_by_pages(visits: Visits, ids: Indices) -> Visits:
    """Return the visits that contain any page in `ids`."""
    views = np.flatnonzero(np.isin(visits.pages, ids))
    return visits.take(np.unique(np.searchsorted(visits.starts, views, side="right") - 1))
