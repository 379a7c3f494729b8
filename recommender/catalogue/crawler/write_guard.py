"""Discards a crawl request's database writes, except for image renditions, and cancels its slow queries.

Each write runs in a transaction of its own and is rolled back at once. The view gets a real row count and
primary key, and no lock is held while it renders a template or encodes an image.
"""

import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from django.apps import apps
from django.db import DatabaseError, connections, transaction

from recommender.catalogue.crawler.timeouts import CrawlTimeoutError, enforce_timeout
from recommender.sqlite_locking import SHARED_LOCK_TIMEOUT, write_exclusively

SQLITE_LOCK_SECONDS = 0.75 * SHARED_LOCK_TIMEOUT
"""How long a view may hold SQLite's write lock. The host's transactions wait for it only a little longer."""
_THUMBNAIL_PACKAGES = ("sorl.thumbnail.", "easy_thumbnails.")
_SESSION_STATEMENT = re.compile(r"\s*(SAVEPOINT|RELEASE|ROLLBACK|SET|PRAGMA|SELECT set_config)\b", re.I)
_SQLITE_READ = re.compile(r"[\s(]*(SELECT\b|WITH\b(?!.*\b(INSERT|UPDATE|DELETE)\b))", re.I | re.S)
# On other databases a SELECT can call a function that writes, so only the ORM's form counts as a read.
_ORM_READ = re.compile(r'\(*SELECT .*? FROM ["`(]', re.S)
_WRITTEN_TABLE = re.compile(r'\s*(?:INSERT (?:\w+ )*?INTO|UPDATE|DELETE FROM) ["`]?(\w+)', re.I)


def list_image_tables() -> set[str]:
    """Return the tables of Wagtail's renditions, and of sorl-thumbnail and easy-thumbnails."""
    return {
        model._meta.db_table
        for model in apps.get_models()
        if model.__module__.startswith(_THUMBNAIL_PACKAGES)
        or any(base.__name__ == "AbstractRendition" for base in model.__mro__)
    }


class WriteGuard:
    """The `execute_wrapper` of one request."""

    def __init__(self, image_tables: Collection[str], timeout: float) -> None:
        self.image_tables = image_tables
        self.deadline = time.monotonic() + timeout
        # The aliases of the databases on which a write was discarded.
        self.written_aliases: set[str] = set()
        self.has_stored_images = False
        # For each connection under `defer_rollback`, the writes to repeat after the rollback.
        self._deferred_writes: dict[Any, list[tuple[str, Any]]] = {}
        self._connections: set[Any] = set()
        self._timer: threading.Timer | None = None
        self._is_closed = False

    def __call__(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        connection, text = context["connection"], str(sql)
        if _SESSION_STATEMENT.match(text):
            return execute(sql, params, many, context)
        self._enforce_deadline(connection)
        is_sqlite = connection.vendor == "sqlite"
        if (_SQLITE_READ if is_sqlite else _ORM_READ).match(text):
            return execute(sql, params, many, context)
        is_kept = bool((table := _WRITTEN_TABLE.match(text)) and table[1] in self.image_tables)
        self.has_stored_images |= is_kept
        if connection in self._deferred_writes:
            self._deferred_writes[connection] += [(sql, params)] if is_kept and not many else []
            return execute(sql, params, many, context)
        if not is_kept:
            self.written_aliases.add(connection.alias)
        cursor = context["cursor"]
        with _open_transaction(connection):
            result = execute(sql, params, many, context)
            # SQLite cannot end a transaction while the rows of a RETURNING clause are unread.
            rows = cursor.fetchall() if is_sqlite and cursor.description else []
            transaction.set_rollback(not is_kept, connection.alias)
        if rows:
            placeholders = ", ".join([f"({', '.join(['%s'] * len(rows[0]))})"] * len(rows))
            return execute(f"VALUES {placeholders}", [value for row in rows for value in row], False, context)
        return result

    @contextmanager
    def defer_rollback(self, alias: str) -> Iterator[None]:
        """Roll back the writes to `alias` only at the end, for a view that reads what it has written."""
        connection = connections[alias]
        self._deferred_writes[connection] = []
        try:
            with _open_transaction(connection), ExitStack() as stack:
                if connection.vendor == "sqlite":
                    self.deadline = min(self.deadline, time.monotonic() + 0.95 * SQLITE_LOCK_SECONDS)
                    stack.enter_context(enforce_timeout(SQLITE_LOCK_SECONDS))
                yield
                transaction.set_rollback(True, alias)
        finally:
            # Without their rows, the image files would be generated again on every crawl.
            for sql, params in self._deferred_writes[connection]:
                with suppress(DatabaseError), _open_transaction(connection), connection.cursor() as cursor:
                    cursor.execute(sql, params)

    def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def _enforce_deadline(self, connection: Any) -> None:
        """Python handles no signal while a driver waits for the database, so a thread cancels the query."""
        if (remaining_seconds := self.deadline - time.monotonic()) <= 0:
            raise CrawlTimeoutError
        self._connections.add(connection)
        # A view's thread may run queries after the response.
        if self._timer is None and not self._is_closed:
            self._timer = threading.Timer(remaining_seconds, self._cancel_queries)
            self._timer.start()

    def _cancel_queries(self) -> None:
        for connection in list(self._connections):
            method = "interrupt" if connection.vendor == "sqlite" else "cancel"
            with suppress(AttributeError, connection.Database.Error):
                getattr(connection.connection, method)()


def _open_transaction(connection: Any) -> AbstractContextManager[None]:
    if connection.vendor == "sqlite" and not connection.in_atomic_block:
        return write_exclusively(connection)
    return transaction.atomic(using=str(connection.alias))
