"""Interrupts a view that does not return. This needs a signal, which only the main thread receives."""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connections


class _Interrupt(BaseException):
    """Not an Exception, which the view or Django would catch."""


class CrawlTimeoutError(Exception):
    pass


def _raise_interrupt(*_: object) -> None:
    raise _Interrupt


def is_shutdown_request(error: BaseException) -> bool:
    """Return whether a signal handler raised `error`, as Celery's and gunicorn's do, and not the view."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


@contextmanager
def enforce_timeout(seconds: float) -> Iterator[None]:
    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return
    handler, started_at = signal.signal(signal.SIGALRM, _raise_interrupt), time.perf_counter()
    # The timer repeats, for a view that catches BaseException.
    previous_delay, interval = signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Interrupt:
        for connection in connections.all(initialized_only=True):
            # The connection may have been interrupted during a query.
            if not connection.in_atomic_block:
                connection.close()
        raise CrawlTimeoutError from None
    finally:
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        if previous_delay:
            signal.setitimer(
                signal.ITIMER_REAL, max(previous_delay - (time.perf_counter() - started_at), 0.001), interval
            )
