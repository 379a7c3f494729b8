"""Storage of the imported visits that are new and within WINDOW_DAYS."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import batched, pairwise

import numpy as np

from recommender import database
from recommender.analytics import traffic
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.conf import get_config
from recommender.importing.deduplication import (
    Deduplicator,
    VisitRow,
    VisitValues,
    list_live_periods,
    mark_exported_visits,
)
from recommender.importing.page_views import GAP, Column, PageKey
from recommender.importing.report import DropReason, ImportReport
from recommender.importing.sessionization import VisitArrays
from recommender.models.admission import RefusedVisitCount
from recommender.models.imports import UntimedFile
from recommender.models.pages import Page
from recommender.models.visits import Visit
from recommender.pipeline.leases import acquire_lease
from recommender.time_units import DAY

# Rows per transaction on SQLite, where the host's requests wait for each.
_VISIT_BATCH_SIZE = 5000
_PAGE_BATCH_SIZE = 2000


class VisitWriter:
    """`pages` holds the (site, path) of each page index in the visits.

    On SQLite an import commits in steps. After a failure, deduplication lets the same command resume.
    """

    def __init__(self, pages: Sequence[PageKey], report: ImportReport, dry_run: bool) -> None:
        self.pages, self.report, self.dry_run = pages, report, dry_run
        self.sites = np.array([site for site, _ in pages], object)
        self.is_sqlite = database.get_connection().vendor == "sqlite"

    def write_visits(self, groups: list[VisitArrays]) -> None:
        with ExitStack() as stack:
            if not self.dry_run:
                # A concurrent import waits here, and then sees what this one stored.
                stack.enter_context(acquire_lease("import", wait=True))
                if not self.is_sqlite:
                    stack.enter_context(database.atomic())
            traffic_keys = self._filter_visits(groups)
            page_ids = self._resolve_page_ids(groups, traffic_keys)
            deduplicator = Deduplicator(self.report)
            for visits in groups:
                self._store_group(visits, page_ids, deduplicator)
            if not self.dry_run:
                _store_traffic(traffic_keys, page_ids)
                RefusedVisitCount.objects.add_counts(self.report.refused, live=False)

    def _filter_visits(self, groups: list[VisitArrays]) -> Column:
        """Return the traffic of the visits, which includes those of one page, as `day << 32 | page`."""
        seen_digests, traffic_keys = set[str](), [np.empty(0, np.int64)]
        for visits in groups:
            if visits.digest:
                self._drop_known_file(visits, seen_digests)
            else:
                self._drop_live_periods(visits)
                traffic_keys.append(visits.list_traffic(traffic.get_first_day()))
            visits.drop_visits(visits.lengths < 2, DropReason.ONE_PAGE, self.report)
        days = set(Visit.objects.values_list("day", flat=True).distinct())
        days.update(day for visits in groups for day in np.unique(visits.days).tolist())
        first_day = min(sorted(days)[-get_config().WINDOW_DAYS :], default=0)
        for visits in groups:
            visits.drop_visits(visits.days < first_day, DropReason.OLD, self.report)
            if visits.has_visit_ids and not visits.digest:
                visits.drop_visits(mark_exported_visits(visits), DropReason.KNOWN, self.report)
        return np.concatenate(traffic_keys)

    def _drop_known_file(self, visits: VisitArrays, seen_digests: set[str]) -> None:
        file = UntimedFile.objects.filter(digest=visits.digest).first()
        # Once its visits are pruned, a file is new again.
        if visits.digest in seen_digests or (
            file and Visit.objects.filter(day=file.started // DAY, started=file.started, live=False).exists()
        ):
            visits.drop_visits(np.ones(len(visits), bool), DropReason.KNOWN, self.report)
        seen_digests.add(visits.digest)

    def _drop_live_periods(self, visits: VisitArrays) -> None:
        started, ended = visits.times[visits.starts], visits.times[visits.ends - 1]
        is_covered = np.zeros(len(visits), bool)
        for site in set(self.sites) if len(visits) else ():
            on_site = (self.sites == site)[visits.pages[visits.starts]]
            for start, end in list_live_periods(site, int(ended.max())):
                is_covered |= on_site & (ended >= start) & (started <= end)
        visits.drop_visits(is_covered, DropReason.LIVE, self.report)

    def _resolve_page_ids(self, groups: list[VisitArrays], traffic_keys: Column) -> Column:
        """Return the catalogue's id for each page index. Only the pages of remaining visits are created."""
        is_used, is_counted = np.zeros((2, len(self.pages)), bool)
        for visits in groups:
            is_used[visits.pages[visits.list_view_indices()]] = True
        is_counted[traffic_keys & 0xFFFFFFFF] = True
        indices_by_site = defaultdict[str, list[tuple[str, int]]](list)
        for index in np.flatnonzero(is_used | is_counted).tolist():
            site, path = self.pages[index]
            if path != GAP:
                indices_by_site[site].append((path, index))
        ids = np.zeros(len(self.pages), "<i4")
        for site, indices in indices_by_site.items():
            for batch in map(dict, batched(indices, _PAGE_BATCH_SIZE if self.is_sqlite else len(indices))):
                new_paths = [] if self.dry_run else [path for path, index in batch.items() if is_used[index]]
                page_ids = get_or_create_page_ids(site, new_paths, batch, imported=not self.dry_run)
                for path, index in batch.items():
                    # A dry run gives new pages negative ids.
                    ids[index] = page_ids.get(path, -1 - index if self.dry_run else 0)
        return ids

    def _store_group(self, visits: VisitArrays, page_ids: Column, deduplicator: Deduplicator) -> None:
        match_rows = deduplicator.match_untimed_rows if visits.digest else deduplicator.match_rows
        checksums, day_starts = visits.checksums, np.flatnonzero(np.diff(visits.days, prepend=-1, append=-1))
        for day in map(slice, day_starts[:-1], day_starts[1:]):
            rows, replacements, replaced_ids = match_rows(
                self._pack_rows(visits, day, page_ids, checksums[day])
            )
            self.report.stored_count += len(rows)
            if self.dry_run:
                continue
            if replaced_ids:
                with database.atomic():
                    _insert_rows(replacements)
                    for ids in batched(replaced_ids, database.MAX_PARAMETERS):
                        Visit.objects.filter(id__in=ids).delete()
            for batch in batched(rows, _VISIT_BATCH_SIZE):
                _insert_rows(batch)
            if visits.digest:
                UntimedFile(visits.digest, int(visits.times[0])).save()

    def _pack_rows(
        self, visits: VisitArrays, part: slice, page_ids: Column, checksums: Column
    ) -> list[VisitValues]:
        starts, views = visits.starts[part], visits.list_view_indices(part)
        lengths, started = visits.ends[part] - starts, visits.times[starts]
        pages = page_ids[visits.pages[views]].tobytes()
        seconds = (visits.times[views] - np.repeat(started, lengths)).astype("<i4").tobytes()
        byte_ranges = pairwise((4 * np.append(0, np.cumsum(lengths))).tolist())
        columns = self.sites[visits.pages[starts]], started.tolist(), byte_ranges, checksums.tolist()
        return [
            (site, time, pages[start:end], seconds[start:end], checksum)
            for site, time, (start, end), checksum in zip(*columns, strict=True)
        ]


def _insert_rows(rows: Sequence[VisitValues]) -> None:
    values = [(*row, row[1] // DAY, b"", False) for row in rows]
    database.insert_rows(Visit, (*VisitRow._fields, "day", "from_recommendation", "live"), values)


def _store_traffic(traffic_keys: Column, page_ids: Column) -> None:
    merged_ids = dict(Page.objects.exclude(merged_into=None).values_list("id", "merged_into"))
    page_ids = np.array([merged_ids.get(page_id, page_id) for page_id in page_ids.tolist()], np.int64)
    keys, counts = np.unique(
        traffic_keys >> 32 << 32 | page_ids[traffic_keys & 0xFFFFFFFF], return_counts=True
    )
    for day in np.unique(keys >> 32).tolist():
        # Page id 0 is a gap.
        rows = slice(*np.searchsorted(keys, [day << 32 | 1, day + 1 << 32]))
        day_counts = zip((keys[rows] & 0xFFFFFFFF).tolist(), counts[rows].tolist(), strict=True)
        traffic.store_imported_traffic(day, dict(day_counts))
