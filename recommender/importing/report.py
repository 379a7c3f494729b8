"""What an import did with each line and each visit."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recommender.models.admission import RefusalReason

MAX_VIEW_COUNT = 50_000_000


class InvalidImportError(Exception):
    """The import cannot continue. The message names the cause and the fix."""


class SkipReason(StrEnum):
    """Why a line is not a page view."""

    UNREADABLE = "unreadable"
    BLANK = "blank, a heading or a comment"
    METHOD = "not a GET"
    STATUS = "not answered with 200 or 304"
    EVENT = "an event other than a page view"
    ASSET = "an asset, a feed or an API call"
    NO_PAGE = "a URL that cannot name a page"
    EXCLUDED = "the admin or EXCLUDE"
    BOT = "a bot"
    BACKGROUND = "a prefetch, a frame or a fetch"
    OPTED_OUT = "Do Not Track or Global Privacy Control"
    HOST = "a host that this project does not serve"
    REPEAT = "a reload, or a line met twice"

    @cached_property
    def code(self) -> int:
        """A negative number, which represents this reason in a column of indices or hashes."""
        return -1 - list(SkipReason).index(self)


class DropReason(StrEnum):
    """Why a visit is not stored."""

    ONE_PAGE = "one page only"
    AUTOMATED = "too long or too fast to be a person's"
    CLIENT_LIMIT = "over one client's daily limit"
    PROXY = "from a proxy's address, which hides the clients; log X-Forwarded-For"
    OLD = "outside the window of WINDOW_DAYS"
    LIVE = "in a period that live capture covers"
    KNOWN = "already imported"


@dataclass
class ImportReport:
    # The file that is being read.
    filename: str = ""
    line_count: int = 0
    view_count: int = 0
    skipped: Counter[SkipReason] = field(default_factory=Counter)
    first_error: str = ""
    visit_count: int = 0
    dropped: Counter[DropReason] = field(default_factory=Counter)
    stored_count: int = 0
    # Visits of earlier imports that this one continues or corrects.
    updated_count: int = 0
    # The visits that `capture.admission` refused, by (day, reason).
    refused: Counter[tuple[int, RefusalReason]] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    # For a dry run: each file's format and fields, and a few visits.
    formats: list[str] = field(default_factory=list)
    sample_visits: list[str] = field(default_factory=list)

    def add_unreadable_lines(self, line_number: int, cause: str, count: int = 1) -> None:
        self.skipped[SkipReason.UNREADABLE] += count
        self.first_error = self.first_error or f"{self.filename}, line {line_number}: {cause}"

    def add_skipped_lines(self, codes: NDArray[Any]) -> None:
        """Count the negative entries of `codes` under their `SkipReason`."""
        for reason, count in zip(SkipReason, np.bincount(-1 - codes[codes < 0]).tolist(), strict=False):
            self.skipped[reason] += count

    def add_views(self, count: int) -> None:
        self.view_count += count
        if self.view_count > MAX_VIEW_COUNT:
            raise InvalidImportError(f"more than {MAX_VIEW_COUNT:,} page views. Import fewer at a time.")

    def list_reading_lines(self, dry_run: bool) -> list[str]:
        lines = [*self.formats] if dry_run else []
        lines.append(f"Lines read: {self.line_count:,}")
        lines += [f"  {count:,} skipped: {reason}" for reason, count in (+self.skipped).most_common()]
        if self.first_error:
            lines.append(f"  First bad line: {self.first_error}")
        return lines

    def format_summary(self, dry_run: bool) -> str:
        lines = self.list_reading_lines(dry_run)
        lines.append(f"Visits made: {self.visit_count:,}")
        lines += [f"  {count:,} left out: {reason}" for reason, count in (+self.dropped).most_common()]
        if self.updated_count:
            lines.append(f"  {self.updated_count:,} updated visits of an earlier import")
        lines.append(f"Visits {'that would be ' if dry_run else ''}stored: {self.stored_count:,}")
        if dry_run:
            lines += [f"  Sample: {visit}" for visit in self.sample_visits]
            lines.append("This was a dry run: nothing was stored.")
        return "\n".join([*lines, *dict.fromkeys(self.notes)])
