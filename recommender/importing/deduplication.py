"""Detection of visits that an earlier import or live capture has already stored."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from django.db.models import Max, Min, QuerySet

from recommender import database
from recommender.capture import backends
from recommender.capture.admission import MAX_VIEWS
from recommender.capture.log import RETENTION_SECONDS
from recommender.conf import get_config
from recommender.importing.page_views import Column, hash_text
from recommender.importing.report import DropReason, ImportReport, InvalidImportError
from recommender.importing.sessionization import VisitArrays
from recommender.models.imports import format_visit_id
from recommender.models.pages import Page
from recommender.models.visits import Visit
from recommender.time_units import DAY

Steps = list[tuple[int, int]]
"""(time, page id) for each view."""
VisitValues = tuple[str, int, bytes, bytes, int | None]
"""A `VisitRow` as a plain tuple, which is faster to create."""
type MatchResult = tuple[list[VisitValues], list[VisitValues], list[int]]
"""The new visits, the new versions of stored visits, and the ids that those replace."""
_get_untimed_key = itemgetter(0, 2, 4)


class VisitRow(NamedTuple):
    """The columns of `Visit` that differ between imported visits."""

    site: str
    started: int
    pages: bytes
    seconds: bytes
    checksum: int | None

    @property
    def ended(self) -> int:
        return self.started + int.from_bytes(self.seconds[-4:], "little")

    def list_view_keys(self) -> list[tuple[str, int | None, int]]:
        """Two records of one visit have a (site, checksum, time) in common."""
        offsets = database.unpack_integers(self.seconds)
        return [(self.site, self.checksum, self.started + offset) for offset in offsets]


def list_live_periods(site: str, latest_time: int) -> list[tuple[float, float]]:
    """Return the (start, end) periods of live capture on `site`. A day with no live visit ends a period."""
    timeout = get_config().VISIT_TIMEOUT
    days = Visit.objects.filter(site=site, live=True).values("day")
    spans = days.annotate(first=Min("started"), last=Max("started")).values_list("first", "last")
    periods: list[tuple[float, float]] = [(first, last + timeout) for first, last in spans]
    # Visits in progress will be stored later, which may be days later while no worker runs.
    if (
        latest_time > time.time() - RETENTION_SECONDS - DAY
        and (oldest_live_time := _get_oldest_live_time()) is not None
    ):
        periods.append((oldest_live_time, time.time() + DAY))
    merged_periods: list[tuple[float, float]] = []
    for start, end in sorted(periods):
        if merged_periods and start - merged_periods[-1][1] < DAY:
            merged_periods[-1] = merged_periods[-1][0], max(end, merged_periods[-1][1])
        else:
            # A server and its proxy may log one request up to 2 seconds apart.
            merged_periods.append((start - 2, end))
    return merged_periods


def _get_oldest_live_time() -> float | None:
    try:
        return backends.get_backend().get_oldest_time()
    except Exception as error:
        raise InvalidImportError(
            f"The visits in progress, which the files may repeat, cannot be read: {error}"
        ) from error


def mark_exported_visits(visits: VisitArrays) -> Column:
    """Return a mask of the visits whose id and start time are those of an exported, stored visit."""
    started = visits.times[visits.starts]
    is_exported = np.zeros(len(started), bool)
    days, day_starts = np.unique(started // DAY, return_index=True)
    for day, first, end in zip(
        days.tolist(), day_starts, np.append(day_starts, len(started))[1:], strict=True
    ):
        stored = Visit.objects.filter(day=day).values_list("id", "started")
        if exported_keys := {(hash_text(format_visit_id(visit_id)), start) for visit_id, start in stored}:
            keys = zip(visits.clients[first:end].tolist(), started[first:end].tolist(), strict=True)
            is_exported[first:end] = [key in exported_keys for key in keys]
    return is_exported


class Deduplicator:
    """Matches new visits with stored ones that have the same checksum and agree where they overlap."""

    def __init__(self, report: ImportReport) -> None:
        self.report = report
        self.visits = Visit.objects.filter(live=False)
        self.last_id = self.visits.aggregate(last=Max("id"))["last"] or 0
        # A stored visit that matched a copy, or was replaced, matches nothing else in this import.
        self.used_ids = set[int]()

    def match_rows(self, values: list[VisitValues]) -> MatchResult:
        """Match one day's visits."""
        if not self.last_id:
            return values, [], []
        rows = list(map(VisitRow._make, values))
        stored = self._load_overlapping(rows)
        rows = self._remove_copies(rows, stored, tuple)
        ids_by_second, updated = defaultdict[object, list[int]](list), dict[int, VisitRow | None]()
        for visit_id, row in stored.items() if rows else ():
            for key in row.list_view_keys():
                ids_by_second[key].append(visit_id)
        new = list[VisitValues]()
        for row in rows:
            keys = row.list_view_keys() if stored else ()
            ids = (visit_id for key in keys for visit_id in ids_by_second.get(key, ()))
            candidates = {visit_id: updated.get(visit_id, stored[visit_id]) for visit_id in ids}
            if (changes := self._merge_row(row, candidates) if candidates else None) is None:
                new.append(row)
            else:
                updated |= changes
        self.used_ids.update(updated)
        return new, [row for row in updated.values() if row], list(updated)

    def match_untimed_rows(self, values: list[VisitValues]) -> MatchResult:
        """Match the visits of a file without times, by their checksums and pages."""
        if not (stored := _load_earlier_versions(values)):
            return values, [], []
        rows = self._remove_copies(list(map(VisitRow._make, values)), stored, _get_untimed_key)
        by_checksum = defaultdict[object, dict[int, VisitRow]](dict)
        for visit_id, row in stored.items():
            by_checksum[row.site, row.checksum][visit_id] = row
        new, edited = list[VisitValues](), dict[int, VisitValues]()
        for row in rows:
            candidates = by_checksum[row.site, row.checksum]
            if visit_id := next((key for key, old in candidates.items() if _is_similar(old, row)), 0):
                edited[visit_id] = row._replace(started=candidates.pop(visit_id).started)
            else:
                new.append(row)
        self.report.updated_count += len(edited)
        return new, list(edited.values()), list(edited)

    def _load_overlapping(self, rows: list[VisitRow]) -> dict[int, VisitRow]:
        first, last = rows[0].started, max(row.ended for row in rows)
        visits = self.visits.filter(day__range=(first // DAY - 1, last // DAY), started__lte=last)
        stored = _load_rows(visits.filter(id__lte=self.last_id))
        return {key: row for key, row in stored.items() if row.ended >= first and key not in self.used_ids}

    def _remove_copies(
        self, rows: list[VisitRow], stored: dict[int, VisitRow], get_key: Callable[[VisitRow], object]
    ) -> list[VisitRow]:
        """Remove equal pairs from `rows` and `stored`, so that two people's identical visits both count."""
        ids_by_key, unmatched = defaultdict[object, list[int]](list), []
        for visit_id, row in stored.items():
            ids_by_key[get_key(row)].append(visit_id)
        for row in rows:
            if visit_ids := ids_by_key.get(get_key(row)):
                self.used_ids.add(visit_ids[-1])
                del stored[visit_ids.pop()]
            else:
                unmatched.append(row)
        self.report.dropped[DropReason.KNOWN] += len(rows) - len(unmatched)
        return unmatched

    def _merge_row(
        self, row: VisitRow, candidates: dict[int, VisitRow | None]
    ) -> dict[int, VisitRow | None] | None:
        """Return the new value of each candidate that `row` changes, or None if it overlaps none.

        The first one receives the merged visit, and the others become None.
        """
        steps, parts = self._unpack_steps(row), {}
        for visit_id, stored in candidates.items():
            if stored and (merged_steps := _merge_steps(self._unpack_steps(stored), steps)):
                steps, parts[visit_id] = merged_steps, stored
        if not parts:
            return None
        first_id, *other_ids = parts
        if len(steps) > MAX_VIEWS or (not other_ids and len(steps) <= len(parts[first_id].pages) // 4):
            self.report.dropped[DropReason.AUTOMATED if len(steps) > MAX_VIEWS else DropReason.KNOWN] += 1
            return {}
        self.report.updated_count += 1
        started = steps[0][0]
        pages = database.pack_integers(page for _, page in steps)
        seconds = database.pack_integers(second - started for second, _ in steps)
        return dict.fromkeys(parts) | {first_id: row._replace(started=started, pages=pages, seconds=seconds)}

    def _unpack_steps(self, row: VisitRow) -> Steps:
        views = zip(database.unpack_integers(row.seconds), database.unpack_integers(row.pages), strict=True)
        # A dry run gives new pages negative ids.
        return [(row.started + second, self._canonical_ids.get(page, min(page, 0))) for second, page in views]

    @cached_property
    def _canonical_ids(self) -> dict[int, int]:
        return {page_id: merged or page_id for page_id, merged in Page.objects.iter_rows("merged_into")}


def _load_rows(visits: QuerySet[Visit]) -> dict[int, VisitRow]:
    return {
        visit_id: VisitRow(site, started, bytes(pages), bytes(seconds), checksum)
        for visit_id, site, started, pages, seconds, checksum in visits.values_list("id", *VisitRow._fields)
    }


def _load_earlier_versions(values: list[VisitValues]) -> dict[int, VisitRow]:
    """Return, by id, the stored visits of the earlier versions of an untimed file.

    Unrelated files share some visits by chance, as when each numbers its visits from 1. So an import is an
    earlier version only if half of its visits, or half of `values`, are in both.
    """
    imports = defaultdict[int, dict[int, VisitRow]](dict)
    for visit_id, row in _load_rows(Visit.objects.filter(checksum__lt=0)).items():
        imports[row.started][visit_id] = row
    keys, stored = Counter(map(_get_untimed_key, values if imports else ())), dict[int, VisitRow]()
    for rows in imports.values():
        if 2 * (Counter(map(_get_untimed_key, rows.values())) & keys).total() >= min(len(rows), len(values)):
            stored |= rows
    return stored


def _is_similar(first: VisitRow, second: VisitRow) -> bool:
    """Return whether half the pages of one visit are in the other."""
    first_pages, second_pages = (set(database.unpack_integers(row.pages)) for row in (first, second))
    return 2 * len(first_pages & second_pages) >= min(len(first_pages), len(second_pages))


def _merge_steps(stored: Steps, new: Steps) -> Steps | None:
    """Merge two visits, or return None if they conflict in the period that they share."""
    stored, new = _fill_gaps(stored, new), _fill_gaps(new, stored)
    start, end = max(stored[0][0], new[0][0]), min(stored[-1][0], new[-1][0])
    stored_steps, new_steps = (
        Counter(step for step in steps if start <= step[0] <= end) for steps in (stored, new)
    )
    if not stored_steps & new_steps or not (stored_steps <= new_steps or new_steps <= stored_steps):
        return None
    steps = sorted([*stored, *(Counter(new) - Counter(stored)).elements()], key=itemgetter(0))
    return [next(repeats) for _, repeats in groupby(steps, itemgetter(1))]


def _fill_gaps(steps: Steps, other: Steps) -> Steps:
    """Replace each purged page (id 0) in `steps` with the page that `other` has at that time."""
    own_steps = set(steps)
    unmatched = {second: page for second, page in other if (second, page) not in own_steps}
    return [(second, page or unmatched.get(second, 0)) for second, page in steps]
