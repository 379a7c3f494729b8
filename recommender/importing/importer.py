"""One import: read every file, group the page views into visits, and store those."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from itertools import chain

import numpy as np

from recommender import database
from recommender.catalogue.hosts import resolve_sites
from recommender.catalogue.pages import get_known_hosts
from recommender.importing.admission import mark_automated_visits, mark_visits_over_limit
from recommender.importing.detection import parse_file
from recommender.importing.event_reader import EventReader
from recommender.importing.fields import FIELD_NAMES, OPTION_FIELDS, Batch, FieldMapper
from recommender.importing.log_formats import check_log_fields
from recommender.importing.log_reader import LogReader
from recommender.importing.page_views import Column, PageKey, PageRegistry, PageViews, concatenate_views
from recommender.importing.readers import Block, iter_blocks
from recommender.importing.report import DropReason, ImportReport, InvalidImportError
from recommender.importing.sessionization import VisitArrays, build_visits
from recommender.importing.timestamps import TimestampParser
from recommender.importing.writer import VisitWriter
from recommender.progress import create_progress_bar
from recommender.url_normalization import MAIN_SITE, list_configured_hosts, normalize_host, resolve_site

_SAMPLE_VISIT_COUNT = 3
_MAX_SAMPLE_VIEWS = 8


@dataclass(frozen=True)
class ImportOptions:
    # For times without an offset.
    timezone: tzinfo
    # "dmy" or "mdy", where the dates do not determine it.
    date_order: str | None = None
    # A preset's name, or a server's format string.
    format: str | None = None
    # A field's name in the files, or "" to ignore the field.
    columns: Mapping[str, str] = field(default_factory=dict)
    field_names: Mapping[str, str] = field(default_factory=FIELD_NAMES.copy)


class Importer:
    def __init__(self, options: ImportOptions) -> None:
        self.options, self.report, self.pages = options, ImportReport(), PageRegistry()
        self._mapper = FieldMapper(options.field_names, options.columns)
        self._log_reader = LogReader(self.pages, self.report)

    def import_files(self, filenames: Sequence[str], dry_run: bool) -> ImportReport:
        groups = self.read_files(filenames)
        with create_progress_bar("Storing"):
            pages, page_indices = self.resolve_pages(groups, dry_run)
            visits = [self.build_admitted_visits(views, page_indices, pages) for views in groups]
            self.report.sample_visits = _format_sample_visits(visits, pages)
            VisitWriter(pages, self.report, dry_run).write_visits(visits)
        return self.report

    def read_files(self, filenames: Sequence[str]) -> list[PageViews]:
        """Return the page views in groups, within which a visit can continue from one file to the next."""
        timed, untimed = dict[tuple[bool, bool], list[PageViews]](), []
        size = sum(os.path.getsize(name) for name in filenames if os.path.isfile(name))
        with create_progress_bar("Reading", size or None, "B") as bar:
            for filename in filenames:
                self.report.filename = "standard input" if filename == "-" else filename
                try:
                    views = self._read_file(self._count_lines(iter_blocks(filename, bar.update)))
                except InvalidImportError as error:
                    raise InvalidImportError(f"{self.report.filename}: {error}") from None
                if views and views.digest:
                    untimed.append(views)
                elif views:
                    timed.setdefault((views.has_visit_ids, views.has_addresses), []).append(views)
        return [*(concatenate_views(parts, *kind) for kind, parts in sorted(timed.items())), *untimed]

    def _count_lines(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            self.report.line_count += block.line_count
            yield block

    def _read_file(self, blocks: Iterator[Block]) -> PageViews | None:
        options, report = self.options, self.report
        parsed = parse_file(blocks, options.format, self._mapper, report)
        if not parsed or (first := next(parsed.batches, None)) is None:
            report.notes.append(f"{report.filename} {'has no records' if parsed else 'is empty'}.")
            return None
        if missing := [name for key, name in options.columns.items() if name and key not in first.sources]:
            raise InvalidImportError(f"--column names {missing[0]!r}, which this {parsed.format_name} lacks.")
        timestamps = TimestampParser(options.timezone, options.date_order)
        batches = chain([first], parsed.batches)
        if _is_access_log(first, parsed.is_table):
            check_log_fields(list(first.sources), "this log", " Name the field with --column FIELD=NAME.")
            views = self._log_reader.read_batches(batches, timestamps)
        else:
            views = EventReader(self.pages, report, timestamps).read_batches(batches)
        report.formats.append(f"{report.filename}: {parsed.format_name}")
        report.formats += [
            f"  {name}: {first.sources[name]}" for name in OPTION_FIELDS if name in first.sources
        ]
        if timestamps.has_used_timezone and timestamps.timezone is options.timezone:
            report.notes.append(
                f"Times without a zone were read as {options.timezone}; --timezone changes that."
            )
        return views

    def build_admitted_visits(
        self, views: PageViews, page_indices: Column, pages: Sequence[PageKey]
    ) -> VisitArrays:
        visits = build_visits(views, page_indices, pages, self.report)
        visits.drop_visits(mark_automated_visits(visits), DropReason.AUTOMATED, self.report)
        is_over_limit = mark_visits_over_limit(visits, self._log_reader.hops_by_address)
        visits.drop_visits(is_over_limit, DropReason.CLIENT_LIMIT, self.report)
        return visits

    def resolve_pages(self, groups: Sequence[PageViews], dry_run: bool) -> tuple[list[PageKey], Column]:
        """Return the sorted (site, path) pairs, and each registry entry's index in them, or -1."""
        keys = list(self.pages.indices)
        self.pages.indices.clear()
        counts = sum(
            (np.bincount(views.pages, minlength=len(keys)) for views in groups), np.zeros(len(keys), int)
        )
        host_views = Counter[str]()
        for (host, _), count in zip(keys, counts.tolist(), strict=True):
            host_views[host] += count
        sites = self._resolve_hosts([host for host, count in host_views.most_common() if count], dry_run)
        pages = sorted({(sites[host], path) for host, path in keys if host in sites})
        indices = {page: index for index, page in enumerate(pages)}
        return pages, np.array(
            [indices[sites[host], path] if host in sites else -1 for host, path in keys], np.int32
        )

    def _resolve_hosts(self, hosts: list[str], dry_run: bool) -> dict[str, str]:
        """Return the site of each host that has one. `hosts` starts with the most requested."""
        # This may add hosts to the catalogue, which a dry run rolls back.
        with database.atomic() if dry_run else nullcontext():
            sites = resolve_sites(hosts)
            if dry_run:
                database.get_connection().set_rollback(True)
        others = [host for host in hosts if host not in sites]
        # A project that names no public host, as on a developer's machine, is the most requested host.
        if others and others[0] == hosts[0] and not any(map(normalize_host, list_configured_hosts())):
            sites[others.pop(0)] = resolve_site("", get_known_hosts()) or MAIN_SITE
            self.report.notes.append(f"{hosts[0]} was taken for this site, as the settings name no host.")
        if others:
            self.report.notes.append(
                f"Hosts left out: {', '.join(others[:5])}{' and more' if others[5:] else ''}. If one is "
                "yours, name it in SITE_URL or ALLOWED_HOSTS, run recommender_mine, and import again."
            )
        return sites


def _is_access_log(batch: Batch, is_table: bool) -> bool:
    """A log has every request, by address. Other files have events, by visit or by user."""
    fields = batch.columns.keys()
    if fields & {"address", "forwarded"} and fields & {"status", "request"}:
        return not (is_table and "visit" in fields)
    return not (fields & {"visit", "user", "visitor"} and fields & {"path", "event"})


def _format_sample_visits(groups: Sequence[VisitArrays], pages: Sequence[PageKey]) -> list[str]:
    """Describe visits from the start, the middle and the end of the largest group."""
    if not (visits := max(groups, key=len, default=None)):
        return []
    rows = np.flatnonzero(visits.lengths > 1)
    samples = []
    for row in rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_VISIT_COUNT), dtype=int)].tolist():
        times = visits.times[visits.starts[row] : visits.ends[row]][:_MAX_SAMPLE_VIEWS].tolist()
        steps = [
            (pages[page][1] or "(gap)") + (f" (+{time - times[0]} s)" if time > times[0] else "")
            for page, time in zip(visits.get_pages(row), times, strict=False)
        ]
        if hidden_count := visits.lengths[row] - len(steps):
            steps.append(f"{hidden_count:,} more")
        samples.append(f"{datetime.fromtimestamp(times[0], UTC):%Y-%m-%d %H:%M:%S} UTC  {' > '.join(steps)}")
    return samples
