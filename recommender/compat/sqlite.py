"""The cursors of `QuerySet.iterator()` on SQLite, for which Django has no hook."""

import weakref
from collections.abc import Callable
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.sqlite3.base import DatabaseWrapper


def watch_iterator_cursors(on_open: Callable[[Any], Callable[[], None] | None]) -> None:
    """Call `on_open(connection)` before each such query, and its result once no row is left to read."""

    def chunked_cursor(connection: Any) -> Any:
        cursor = BaseDatabaseWrapper.chunked_cursor(connection)
        if on_finish := on_open(connection):
            _watch_cursor(cursor, on_finish)
        return cursor

    DatabaseWrapper.chunked_cursor = chunked_cursor  # type: ignore[method-assign,assignment]


def _watch_cursor(cursor: Any, on_finish: Callable[[], None]) -> None:
    # It runs once, and also for an iterator that is discarded before it is advanced.
    finalizer = weakref.finalize(cursor, on_finish)
    fetchmany, close = cursor.fetchmany, cursor.close

    def fetch_chunk(size: int) -> Any:
        if len(rows := fetchmany(size)) < size:
            finalizer()
        return rows

    def close_cursor() -> None:
        try:
            close()
        finally:
            finalizer()

    cursor.fetchmany, cursor.close = fetch_chunk, close_cursor
