"""Errors that a web process catches: logged at a bounded rate, and counted for the status."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from django.db import Error
from django.db.models import F
from django.utils import timezone

from recommender import database
from recommender.capture import background
from recommender.models.state import ErrorCounter

type ErrorKind = Literal["redis", "database", "lost", "error"]
LOG_INTERVAL = 60
STORE_INTERVAL = 5

logger = logging.getLogger("recommender")


@dataclass
class ErrorSummary:
    count: int = 0
    stored_count: int = 0
    message: str = ""
    next_log_time: float = 0


summaries: dict[ErrorKind, ErrorSummary] = {}
os.register_at_fork(after_in_child=summaries.clear)


def record_error(kind: ErrorKind, cause: BaseException | str) -> None:
    summary = summaries.setdefault(kind, ErrorSummary())
    # A driver quotes the statement after the first line, and a path in it may contain a secret.
    first_line = str(cause).partition("\n")[0]
    summary.message = cause if isinstance(cause, str) else f"{type(cause).__name__}: {first_line}"[:300]
    summary.count += 1
    if time.monotonic() >= summary.next_log_time:
        summary.next_log_time = time.monotonic() + LOG_INTERVAL
        traceback = cause if kind == "error" and not isinstance(cause, str) else None
        logger.warning(
            "A page was served despite an error (%s). %s", kind, summary.message, exc_info=traceback
        )
    if not background.is_inline():
        _worker.activate()


def record_exception(error: Exception) -> None:
    record_error("database" if isinstance(error, Error | TimeoutError) else "error", error)


def store_error_counts() -> None:
    for kind, summary in list(summaries.items()):
        if count := summary.count - summary.stored_count:
            latest = {"last": timezone.now(), "message": summary.message}
            with database.atomic():
                ErrorCounter.objects.bulk_create([ErrorCounter(kind=kind, **latest)], ignore_conflicts=True)
                ErrorCounter.objects.filter(kind=kind).update(count=F("count") + count, **latest)
            summary.stored_count += count


def _store_or_retry() -> None:
    # A failure here is not counted, or an idle process would count errors indefinitely.
    with suppress(Error):
        return store_error_counts()
    return _worker.activate()


_worker = background.Worker(_store_or_retry, STORE_INTERVAL)
