"""The threads that do a web process's I/O, each on its own database connection."""

import atexit
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from threading import Lock
from time import monotonic
from typing import Any

from django.db import Error, connections, transaction

from recommender import compat, database

EXIT_TIMEOUT = 5

logger = logging.getLogger("recommender")


is_inline = compat.is_test_run
"""Return whether I/O runs in the calling thread, since no other could see a test's transaction."""


def run_inline[T](job: Callable[[], T]) -> T:
    """Run `job` without breaking the caller's transaction or adding to its `assertNumQueries`."""
    connection = database.get_connection()
    with compat.hide_queries(connection):
        if not connection.in_atomic_block:
            return job()
        with transaction.atomic(connection.alias):
            return job()


class Worker:
    """A thread that calls `step` every `interval` seconds, until `idle_timeout` after the last `activate`.

    It is an operating system thread under gevent too, where a blocked driver would stop every greenlet.
    """

    def __init__(
        self, step: Callable[[], object], interval: float, idle_timeout: float = 0, run_at_exit: bool = False
    ) -> None:
        self._step, self._interval, self._idle_timeout = step, interval, idle_timeout
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        if run_at_exit:
            atexit.register(self.run_step_now)

    def _reset(self) -> None:
        self._jobs = compat.create_native_queue()
        self._start_lock = Lock()
        self._is_requested = self._is_active = False
        self._busy_since: float | None = None

    def activate(self) -> None:
        self._is_requested = True
        if not self._is_active:
            self._is_active = True
            self._jobs.put(None)
            if self._start_lock.acquire(blocking=False):
                compat.start_native_thread(self._run)

    def call[T](self, job: Callable[[], T], timeout: float) -> T:
        """Run `job` in the thread. Raise TimeoutError after `timeout`, or at once if the thread is stuck."""
        busy_since, reply = self._busy_since, compat.create_native_queue()
        if timeout > 0 and (busy_since is None or monotonic() - busy_since < timeout):
            self._jobs.put((job, reply, monotonic() + timeout))
            self.activate()
            with suppress(Empty):
                result, error = reply.get(timeout=timeout)
                if error:
                    raise error
                return result  # type: ignore[no-any-return]
        raise TimeoutError("The database did not answer within a page view's timeout.")

    def run_step_now(self) -> None:
        if self._start_lock.locked():
            with suppress(TimeoutError):
                self.call(self._step, EXIT_TIMEOUT)

    def _run(self) -> None:
        step_time = request_time = monotonic()
        while True:
            with suppress(Empty):
                timeout = max(0, step_time - monotonic()) if self._is_active else None
                if item := self._jobs.get(timeout=timeout):
                    job, reply, deadline = item
                    # On a slow database, the jobs of callers that have timed out would accumulate.
                    if monotonic() < deadline:
                        reply.put(self._execute(job))
            if monotonic() < step_time:
                continue
            if self._is_requested:
                self._is_requested, request_time = False, monotonic()
            if error := self._execute(self._step)[1]:
                logger.error("A background thread's step failed.", exc_info=error)
            step_time = monotonic() + self._interval
            if monotonic() - request_time >= self._idle_timeout:
                close_connections()
                self._is_active = False
                # `activate` may have seen the flag just before it was cleared.
                if self._is_requested:
                    self._is_active = True

    def _execute(self, job: Callable[[], Any]) -> tuple[Any, Exception | None]:
        self._busy_since = monotonic()
        try:
            return job(), None
        except Exception as error:
            close_connections()
            return None, error
        finally:
            self._busy_since = None


def close_connections() -> None:
    """Close this thread's connections, so that its next query reconnects."""
    with suppress(Error):
        connections.close_all()
