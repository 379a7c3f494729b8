"""Grouping of page views, in any order, into visits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from recommender.conf import get_config
from recommender.importing.client_ids import mark_proxy_visits
from recommender.importing.page_views import Column, PageKey, PageViews, hash_path
from recommender.importing.report import DropReason, ImportReport, SkipReason
from recommender.models.admission import RefusalReason
from recommender.time_units import DAY

CLIENT_CHECKSUM_COUNT = 1 << 8
"""So few that 16 million IPv4 addresses share each value."""
VISIT_ID_CHECKSUM_COUNT = 1 << 15
_MAX_TIED_VIEWS = 20
"""More views with one timestamp are not a person's, and stay in the order of their paths."""
_HOME_HASH = hash_path("/")


@dataclass
class VisitArrays:
    """Visit i is the views from `starts[i]` up to `ends[i]`. The oldest is first."""

    times: Column
    pages: Column
    starts: Column
    ends: Column
    clients: Column
    has_visit_ids: bool
    has_addresses: bool
    digest: str
    # The views whose client has already added its daily share to the page's traffic.
    repeated_views: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def days(self) -> Column:
        return self.times[self.starts] // DAY

    @property
    def lengths(self) -> Column:
        lengths: Column = self.ends - self.starts
        return lengths

    @property
    def checksums(self) -> Column:
        """All that is stored of each client. A negative value marks a visit from a file without times."""
        values = self.clients % (VISIT_ID_CHECKSUM_COUNT if self.has_visit_ids else CLIENT_CHECKSUM_COUNT)
        return ~values if self.digest else values

    def get_pages(self, row: int) -> list[int]:
        pages: list[int] = self.pages[self.starts[row] : self.ends[row]].tolist()
        return pages

    def select_rows(self, rows: Column) -> None:
        self.starts, self.ends, self.clients = self.starts[rows], self.ends[rows], self.clients[rows]

    def drop_visits(self, mask: Column, reason: DropReason, report: ImportReport) -> None:
        report.dropped[reason] += int(mask.sum())
        if reason.name in RefusalReason.names:
            report.refused.update((day, RefusalReason[reason.name]) for day in self.days[mask].tolist())
        self.select_rows(~mask)

    def list_view_indices(self, rows: slice | Column = slice(None)) -> Column:
        """Return the indices of the views of the visits in `rows`."""
        starts, ends = self.starts[rows], self.ends[rows]
        offsets = np.cumsum(ends - starts)
        indices: Column = np.repeat(ends - offsets, ends - starts) + np.arange(offsets[-1:].sum())
        return indices

    def list_traffic(self, first_day: int) -> Column:
        """Return `day << 32 | page` for each distinct page of each visit since `first_day`."""
        days, lengths, parts = self.days, self.lengths, [np.empty(0, np.int64)]
        is_repeat = np.zeros(len(self.pages), bool)
        is_repeat[self.repeated_views] = True
        for day in np.unique(days[days >= first_day]):
            rows = np.flatnonzero(days == day)
            views = self.list_view_indices(rows)
            keys = np.sort((np.repeat(rows, lengths[rows]) << 32 | self.pages[views])[~is_repeat[views]])
            parts.append(day << 32 | keys[_mark_changes(keys)] & 0xFFFFFFFF)
        return np.concatenate(parts)


def _mark_changes(*columns: Column) -> Column:
    """Return a mask of the rows that differ from the previous row in any column."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def _sort_table_rows(
    clients: Column, times: Column, pages: Column, file_ends: list[int]
) -> tuple[Column, Column]:
    """Return the order of the views, and a mask of those that are their visit's first in a file.

    Views with one timestamp keep their file's order, and the copies in overlapping files end up adjacent.
    """
    tie_ranks, opens_visit = np.zeros(len(clients), np.int32), np.zeros(len(clients), bool)
    for start, end in pairwise([0, *file_ends]):
        order = start + np.lexsort((times[start:end], clients[start:end]))
        opens_visit[order] = _mark_changes(clients[order])
        if len(file_ends) == 1:
            return order, opens_visit
        rows = np.arange(end - start)
        tie_ranks[order] = rows - np.maximum.accumulate(rows * _mark_changes(clients[order], times[order]))
    return np.lexsort((opens_visit, pages, tie_ranks, times, clients)), opens_visit


def _order_ties(
    pages: Column, referrers: Column, tied: Column, first: Column, page_keys: Sequence[PageKey]
) -> None:
    """Reorder the `pages` that one client saw at one timestamp: each after its referrer, or else by path.

    The order of lines is ignored, since a log may be shuffled or split. `tied` marks the views that have
    the previous view's timestamp.
    """
    rows = np.flatnonzero(tied | np.roll(tied, -1))
    by_path = rows[np.lexsort((pages[rows], np.cumsum(~tied[rows])))]
    pages[rows], referrers[rows] = pages[by_path], referrers[by_path]
    edges = np.flatnonzero(np.diff(tied, append=False)).reshape(-1, 2)
    starts, last_rows = edges.T
    is_orderable = (last_rows - starts < _MAX_TIED_VIEWS) & (pages[starts] != pages[last_rows])
    for start, last in edges[is_orderable].tolist():
        group = slice(start, last + 1)
        views = sorted(zip(pages[group].tolist(), referrers[group].tolist(), strict=True))
        path_hashes = {page: hash_path(page_keys[page][1]) for page, _ in views}
        current = None if first[start] else hash_path(page_keys[pages[start - 1]][1])
        position = start
        while views:
            remaining = {path_hashes[page] for page, _ in views}
            # In a cycle, start from the previous page. A bare "/" may be another site's origin.
            ranks = [
                (source in remaining and source != path_hashes[page], source != current, source != _HOME_HASH)
                for page, source in views
            ]
            view = views[ranks.index(min(ranks))]
            # Overlapping files repeat a line.
            count = views.count(view)
            views = [other for other in views if other != view]
            pages[position : position + count], current = view[0], path_hashes[view[0]]
            position += count


def build_visits(
    views: PageViews, page_indices: Column, page_keys: Sequence[PageKey], report: ImportReport
) -> VisitArrays:
    """Consume `views`. `page_indices` maps their pages to indices in the sorted `page_keys`, or to -1.

    The result includes visits of one page.
    """
    clients, times, pages, referrers = map(views.take_column, ("clients", "times", "pages", "referrers"))
    pages = page_indices[pages]
    # A visit stays on one site. The last entry serves page -1.
    sites = np.array([*(hash_path(site) << 31 for site, _ in page_keys), 0], np.int64)
    clients ^= sites[pages]
    if views.has_visit_ids:
        order, opens_visit = _sort_table_rows(clients, times, pages, views.file_ends)
    else:
        order = np.lexsort((times, clients))
    order = order[(pages >= 0)[order]]
    report.skipped[SkipReason.HOST] += len(pages) - len(order)
    # One column at a time, to limit peak memory.
    clients = clients[order]
    times = times[order]
    pages = pages[order]

    is_first = np.zeros(len(order), bool)
    is_first[1:] = np.diff(times) > get_config().VISIT_TIMEOUT
    if views.has_visit_ids:
        # Within one file an id is one visit, however long the pause.
        is_first &= opens_visit[order]
    is_first |= _mark_changes(clients)
    if not views.has_visit_ids:
        referrers = referrers[order]
        _order_ties(pages, referrers, ~_mark_changes(clients, times), is_first, page_keys)
    is_new_page = is_first | _mark_changes(pages)
    report.skipped[SkipReason.REPEAT] += int((~is_new_page).sum())

    first_rows = np.flatnonzero(is_first)
    view_counts = np.diff(first_rows, append=len(order))
    clients = clients[first_rows] ^ sites[pages[first_rows]]
    tie_break = np.minimum.reduceat(order, first_rows) if views.has_visit_ids else clients
    del order, referrers
    times, pages = times[is_new_page].astype(np.int64), pages[is_new_page]
    starts = np.flatnonzero(is_first[is_new_page])
    ends = np.append(starts, len(pages))[1:]
    visits = VisitArrays(
        times, pages, starts, ends, clients, views.has_visit_ids, views.has_addresses, views.digest
    )
    visits.select_rows(visit_order := np.lexsort((tie_break, times[starts])))
    report.visit_count += len(visits)
    if views.has_addresses and len(visits):
        is_mixed = mark_proxy_visits(visits.clients, visits.days, view_counts[visit_order], report)
        visits.drop_visits(is_mixed, DropReason.PROXY, report)
    return visits
