"""The page views among the rows of an analytics export, or of any table that names its visits or users."""

import re
import time
import unicodedata
from collections.abc import Iterable
from hashlib import sha256
from itertools import repeat
from urllib.parse import urljoin

import numpy as np

from recommender.importing.fields import NULL_VALUES, Batch, RowFunction, normalize_name
from recommender.importing.page_views import (
    GAP,
    Column,
    PageRegistry,
    PageViews,
    concatenate_views,
    hash_text,
    split_url,
)
from recommender.importing.report import ImportReport, InvalidImportError, SkipReason
from recommender.importing.timestamps import TimestampParser
from recommender.url_normalization import normalize_path

_BARE_HOST = re.compile(r"([\w-]+\.)+[a-zA-Z]{2,}(:\d+)?/")
# Umami's is 1, Matomo's "action", Segment's "page", and Snowplow's tracker sends "pv".
_PAGE_VIEW_EVENT = re.compile(r"|1|action|page|pv|view|.*page_?view(ed)?|viewedpage|viewpage")
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d{1,7})?E\+[1-9]\d")
_UNREADABLE = SkipReason.UNREADABLE.code


class EventReader:
    """Reads one file."""

    def __init__(self, pages: PageRegistry, report: ImportReport, timestamps: TimestampParser) -> None:
        self.pages, self.report, self.timestamps = pages, report, timestamps
        self._classify_events = RowFunction(_classify_event, "event")
        self._resolve_pages = RowFunction(self._resolve_page, "path", "host", "query")
        self._resolve_gaps = RowFunction(lambda host="": pages.get_index(host, GAP), "host")
        self._hash_visits = RowFunction(_hash_visit, "visit", "user", max_size=5000)
        self._hash_visitors = RowFunction(_hash_visitor, "user", "visitor", max_size=5000)
        # Hashes the cells as written, so that neither the file's dialect nor the settings change it.
        self._digest = sha256()
        self._has_times, self._gap_count, self._invalid_path_count = False, 0, 0

    def read_batches(self, batches: Iterable[Batch]) -> PageViews:
        report, parts = self.report, list[PageViews]()
        times, line_numbers, visitors = [np.empty((2, 0))], [np.empty(0, np.int32)], [np.empty(0, int)]
        skipped_before, sources, event = report.skipped.copy(), dict[str, str](), ""
        for batch in batches:
            sources = batch.sources | sources
            # JSON lines omit a field that is empty throughout a batch.
            batch.columns = {
                name: batch.columns.get(name) or [""] * len(batch) for name in {*sources, "path"}
            }
            event = batch.columns.get("event", [""])[0]
            report.add_skipped_lines(events := self._classify_events(batch))
            batch = batch.select_rows(events >= 0)
            views, batch_times, mask = self._read_batch(batch)
            report.add_views(len(views))
            parts.append(views)
            times.append(batch_times[:, mask])
            line_numbers.append(batch.line_numbers[mask].astype(np.int32))
            # PostHog's distinct_id changes within a session, at login.
            if "visit" in sources and normalize_name(sources.get("visitor", "distinctid")) != "distinctid":
                visitors.append(self._hash_visitors(batch)[mask])
        views = concatenate_views(parts, has_visit_ids="visit" in sources or not self._has_times)
        views.referrers = np.zeros(len(views), np.uint32)
        if len(visitor_column := np.concatenate(visitors)) == len(views):
            _split_shared_visits(views.clients, visitor_column)
        # Rebinding releases the batches' arrays.
        times = [np.concatenate(times, axis=1)]
        self._assign_times(views, times.pop(), np.concatenate(line_numbers))
        skipped = report.skipped - skipped_before
        readable_count = len(views) - self._invalid_path_count + skipped[SkipReason.EXCLUDED]
        if skipped[SkipReason.UNREADABLE] > readable_count:
            raise InvalidImportError(f"most rows are unreadable. The first is {report.first_error}.")
        if skipped[SkipReason.EVENT] and not readable_count:
            raise InvalidImportError(
                f"no value of the column {sources['event']!r}, such as {event[:60]!r}, denotes a page view. "
                "If every row is one, give --column event= to ignore that column."
            )
        if self._gap_count:
            report.notes.append(
                f"{report.filename}: {self._gap_count:,} rows without a path were taken as gaps."
            )
        return views

    def _read_batch(self, batch: Batch) -> tuple[PageViews, Column, Column]:
        """Return the batch's page views, all rows' unresolved times, and the mask of the rows that count."""
        paths = batch.columns["path"]
        visits = batch.columns.get("visit") or batch.columns.get("user") or batch.columns.get("visitor", [])
        _check_cells(batch, paths, visits)
        clients = (self._hash_visits if "visit" in batch.columns else self._hash_visitors)(batch)
        pages = self._resolve_pages(batch)
        times, texts = self.timestamps.parse_batch(batch)
        has_date = "date" in batch.columns and not NULL_VALUES.issuperset(batch.columns["date"])
        self._has_times = self._has_times or has_date or not NULL_VALUES.issuperset(texts)
        if not self._has_times:
            rows = zip(visits, batch.columns.get("host") or repeat(""), paths, strict=False)
            self._digest.update("".join(f"{visit}\n{host}\n{path}\n" for visit, host, path in rows).encode())
        if not NULL_VALUES.isdisjoint(paths):
            self._gap_count += sum(map(NULL_VALUES.__contains__, paths))

        mask = clients > 0
        self._report_rows(batch, ~mask, "it names no visit", paths)
        if self._has_times:
            is_untimed = mask & np.isnan(times).all(axis=0)
            self._report_rows(
                batch, is_untimed, "{!r} is not a date and time like 2024-12-31 23:59:00", texts
            )
            mask &= ~is_untimed
        if (is_invalid := mask & (pages == _UNREADABLE)).any():
            self._report_rows(batch, is_invalid, "{!r} is neither a page's path from / nor its URL", paths)
            pages = np.where(is_invalid, self._resolve_gaps(batch), pages)
            self._invalid_path_count += int(is_invalid.sum())
        self.report.add_skipped_lines(pages[mask])
        mask &= pages >= 0
        # The times are assigned once the whole file has determined the date order.
        views = PageViews(clients[mask], np.empty(0), pages[mask].astype(np.int32), np.empty(0, np.uint32))
        return views, times, mask

    def _report_rows(self, batch: Batch, mask: Column, template: str, texts: list[str]) -> None:
        if (rows := np.flatnonzero(mask)).size:
            cause = template.format(texts[rows[0]][:60])
            self.report.add_unreadable_lines(batch.line_numbers[rows[0]], cause, len(rows))

    def _resolve_page(self, path: str, host: str = "", query: str = "") -> int:
        if path in NULL_VALUES:
            return self.pages.get_index(host, GAP)
        # Django's slugs are composed, whereas some editors save decomposed accents.
        path = unicodedata.normalize("NFC", path)
        url_host, target = split_url(f"http://{path}" if _BARE_HOST.match(path) else path)
        if query not in NULL_VALUES and "?" not in target:
            target = f"{target.partition('#')[0]}?{query}"
        if "\n" in target:
            return _UNREADABLE
        if "/." in target and re.match(r"/[^/\s]", target):
            # A browser resolves /./ and /../ before it sends the request.
            target = split_url(urljoin("http://host/", target))[1]
        stored_path = normalize_path(target)
        return _UNREADABLE if stored_path is None else self.pages.get_index(url_host or host, stored_path)

    def _assign_times(self, views: PageViews, times: Column, line_numbers: Column) -> None:
        if not self._has_times:
            views.digest, views.times = self._digest.hexdigest(), np.full(len(views), time.time())
            views.file_ends = [len(views)]
            if len(views):
                self.report.notes.append(
                    f"{self.report.filename} has no times in a column named time: its rows count in order, "
                    "as of now. --column time=NAME selects a column."
                )
            return
        views.times = self.timestamps.resolve_times(times, line_numbers)
        if (rows := np.flatnonzero(np.isnan(views.times))).size:
            cause = "its time is missing, or has another date order"
            self.report.add_unreadable_lines(line_numbers[rows[0]], cause, len(rows))
            views.select_rows(~np.isnan(views.times))


def _check_cells(batch: Batch, paths: list[str], ids: list[str]) -> None:
    """Refuse the cells in which distinct values have become equal."""
    id_text = "".join(ids)
    if "\ufffd" not in "".join(paths) and "\ufffd" not in id_text and "E+" not in id_text:
        return
    for line_number, path, name in zip(batch.line_numbers, paths, ids, strict=True):
        if "\ufffd" in path + name:
            raise InvalidImportError(f"line {line_number} is not UTF-8 text. Save it as CSV UTF-8.")
        if _ROUNDED_ID.fullmatch(name):
            raise InvalidImportError(
                f"line {line_number}: a spreadsheet has rounded the id {name!r}, which merges different "
                "ids. Import the original file, or format that column as text."
            )


def _classify_event(event: str = "") -> int:
    return 0 if _PAGE_VIEW_EVENT.fullmatch(normalize_name(event[:100])) else SkipReason.EVENT.code


def _hash_visit(visit: str, user: str = "") -> int:
    """Return 0 for a missing id."""
    if visit in NULL_VALUES:
        return 0
    return hash_text(unicodedata.normalize("NFKC", visit if user in NULL_VALUES else f"{user}\n{visit}"))


def _hash_visitor(user: str = "", visitor: str = "") -> int:
    return _hash_visit(visitor if user in NULL_VALUES else user)


def _split_shared_visits(visits: Column, visitors: Column) -> None:
    """Make the visit ids that several visitors share, such as a per-user counter, unique in place."""
    is_known = visitors > 0
    pairs = np.unique(visits[is_known] ^ visitors[is_known] >> 1, return_index=True)[1]
    ids, counts = np.unique(visits[is_known][pairs], return_counts=True)
    is_shared = np.isin(visits, ids[counts > 1])
    visits[is_shared] ^= visitors[is_shared] >> 1
