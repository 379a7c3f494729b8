"""Keeps this app's writes to a SQLite file from overlapping the host's transactions.

A transaction that has read fails at its first write if another connection is writing or, under WAL, has
committed since the read. SQLite cannot report such transactions, so each holds a shared lock on a file beside
the database, and this app writes only under the exclusive lock. A waiting writer never delays the host.
"""

import logging
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, BinaryIO
from weakref import WeakKeyDictionary

from django.core.files import locks
from django.core.signals import request_finished, request_started
from django.db import OperationalError, transaction
from django.dispatch import receiver

POLL_INTERVAL = 0.002
MAX_PAUSE = 0.1
SHARED_LOCK_TIMEOUT = 2
"""Bounds the host's wait for a writer that was suspended while it held the lock."""
REQUEST_TIMEOUT = 1
"""Once a request is this many seconds old, the writes that it asks for proceed like the host's own."""
STARVATION_TIMEOUT = 30
"""A writer that has waited this many seconds is reported by `is_writer_starved`."""

logger = logging.getLogger("recommender")
_request_deadline = ContextVar("request_deadline", default=math.inf)
_next_write_time = 0.0


class FileLock:
    def __init__(self, database_path: str, suffix: str = "lock") -> None:
        self._path = f"{database_path}-recommender-{suffix}"
        self._file: BinaryIO | None = None

    def try_acquire(self, mode: int) -> bool:
        # Read access is enough to lock, so the web server and the worker may be different users.
        self._file = self._file or os.fdopen(os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666), "rb", 0)
        return locks.lock(self._file, mode | locks.LOCK_NB)

    def acquire_shared(self) -> None:
        deadline = time.monotonic() + SHARED_LOCK_TIMEOUT
        # The host may read a database in a read-only directory.
        with suppress(OSError):
            while not self.try_acquire(locks.LOCK_SH) and time.monotonic() < deadline:
                time.sleep(POLL_INTERVAL)

    def close(self) -> None:
        """Release the lock. It can be acquired again."""
        file, self._file = self._file, None
        if file:
            with file:
                locks.unlock(file)


_cursor_locks = WeakKeyDictionary[Any, set[FileLock]]()


def get_file_path(connection: Any) -> str:
    """Return the path of a SQLite connection's file, or "" for a database in memory."""
    connection.ensure_connection()
    return str(connection.connection.execute("PRAGMA database_list").fetchone()[2])


def track_transactions(connection: Any) -> None:
    """Hold the shared lock for the duration of each of the connection's deferred transactions."""
    if path := get_file_path(connection):
        connection.connection.set_trace_callback(partial(_trace_statement, FileLock(path)))


def _trace_statement(lock: FileLock, sql: str) -> None:
    if sql in ("BEGIN", "BEGIN ", "BEGIN DEFERRED"):
        lock.acquire_shared()
    elif sql in ("COMMIT", "ROLLBACK"):
        lock.close()


def track_cursor(connection: Any) -> Callable[[], None] | None:
    """Hold the shared lock until the returned function is called. Unread rows keep a transaction open."""
    if not (path := get_file_path(connection)) or connection.connection.in_transaction:
        return None
    lock, open_locks = FileLock(path), _cursor_locks.setdefault(connection, set())
    lock.acquire_shared()
    open_locks.add(lock)

    def release_lock() -> None:
        open_locks.discard(lock)
        lock.close()

    return release_lock


def has_open_cursor(connection: Any) -> bool:
    return bool(_cursor_locks.get(connection))


@receiver([request_started, request_finished])
def _set_request_deadline(signal: object, **kwargs: Any) -> None:
    _request_deadline.set(time.monotonic() + REQUEST_TIMEOUT if signal is request_started else math.inf)


def is_writer_starved(connection: Any) -> bool:
    if connection.vendor != "sqlite" or not (path := get_file_path(connection)):
        return False
    with closing(FileLock(path, "wait")) as marker:
        return not marker.try_acquire(locks.LOCK_SH)


@contextmanager
def write_exclusively(connection: Any) -> Iterator[None]:
    """Run a transaction while no other is open, and then leave the file free for as long again."""
    global _next_write_time
    time.sleep(max(0, _next_write_time - time.monotonic()))
    # A crawled view that writes while it iterates must not wait for itself.
    for lock in list(_cursor_locks.get(connection, ())):
        lock.close()
    with ExitStack() as stack:
        if path := get_file_path(connection):
            # Tracing would expand the parameters of every bulk insert.
            connection.connection.set_trace_callback(None)
            stack.callback(track_transactions, connection)
            _begin_when_idle(connection, path, stack)
        else:
            stack.enter_context(transaction.atomic(connection.alias))
        start_time = time.monotonic()
        yield
    now = time.monotonic()
    _next_write_time = now + min(now - start_time, MAX_PAUSE)


def _begin_when_idle(connection: Any, path: str, stack: ExitStack) -> None:
    lock, report_time = stack.enter_context(closing(FileLock(path))), time.monotonic() + STARVATION_TIMEOUT
    with closing(FileLock(path, "wait")) as marker:
        while not (lock.try_acquire(locks.LOCK_EX) and _try_begin_exclusive(connection, stack)):
            lock.close()
            if time.monotonic() > _request_deadline.get():
                _begin_transaction(connection, "IMMEDIATE", stack)
                break
            if time.monotonic() > report_time and marker.try_acquire(locks.LOCK_EX):
                logger.warning("Waiting to write to %s until none of the site's transactions is open.", path)
                report_time = math.inf
            time.sleep(POLL_INTERVAL)
    # Before the caller's on_commit callbacks, which may open transactions.
    connection.on_commit(lock.close)


def _try_begin_exclusive(connection: Any, stack: ExitStack) -> bool:
    """Try once. Waiting inside SQLite would hold a lock that makes a reader's first write fail."""
    [busy_timeout] = connection.connection.execute("PRAGMA busy_timeout").fetchone()
    connection.connection.execute("PRAGMA busy_timeout = 0")
    try:
        _begin_transaction(connection, "EXCLUSIVE", stack)
    except OperationalError as error:
        # SQLITE_BUSY_SNAPSHOT lasts until this connection closes its cursors, so it is not retried.
        code = getattr(error.__cause__, "sqlite_errorcode", None)
        if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY):
            raise
        return False
    finally:
        connection.connection.execute(f"PRAGMA busy_timeout = {busy_timeout}")
    return True


def _begin_transaction(connection: Any, mode: str, stack: ExitStack) -> None:
    host_mode, connection.transaction_mode = connection.transaction_mode, mode
    try:
        stack.enter_context(transaction.atomic(connection.alias))
    finally:
        connection.transaction_mode = host_mode
