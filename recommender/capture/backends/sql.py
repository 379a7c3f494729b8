"""Live visits in a SQL table: the LiveVisit model's, or a copy of it in a separate SQLite file."""

import random
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import batched, chain, starmap
from pathlib import Path
from typing import Any

from django.db import IntegrityError

from recommender import database, sqlite_locking
from recommender.capture.backends.base import Batch, LogEntry
from recommender.capture.log import MAX_BYTES
from recommender.conf import get_config
from recommender.models.visits import LiveVisit

type Execute = Callable[[str, Sequence[Any]], list[tuple[Any, ...]]]

# The row with this key holds the claimed batch: its name and then its logs.
_BATCH_KEY, _SEPARATOR = "batch", "\f"
_TABLE = LiveVisit._meta.db_table
_INSERT = f'INSERT INTO {_TABLE} AS visit ("key", log, entry_count, last_seen_at) VALUES '
_ROW = "(%s, %s, %s, %s)"
_ON_CONFLICT = f"""
ON CONFLICT ("key") DO UPDATE SET entry_count = visit.entry_count + excluded.entry_count,
last_seen_at = CASE WHEN visit.last_seen_at > excluded.last_seen_at
THEN visit.last_seen_at ELSE excluded.last_seen_at END,
log = CASE WHEN length(visit.log) < {MAX_BYTES} THEN visit.log || excluded.log ELSE visit.log END
"""
_IDLE_KEYS = f'SELECT "key" FROM {_TABLE} WHERE last_seen_at <= %s AND entry_count > 0 LIMIT %s'
# PostgreSQL rechecks the outer condition on a row that was updated concurrently.
_DELETE_IDLE = f'DELETE FROM {_TABLE} WHERE last_seen_at <= %s AND "key" IN ({_IDLE_KEYS}) RETURNING log'
_NEXT_ENTRIES = f"""
SELECT "key", log, entry_count, last_seen_at FROM {_TABLE} WHERE "key" > %s AND entry_count > 0
ORDER BY "key" LIMIT 500
"""
_DELETE_UNCHANGED = f'DELETE FROM {_TABLE} WHERE "key" = %s AND entry_count = %s'
_EVICT = f"""
DELETE FROM {_TABLE} WHERE entry_count {{0}} AND last_seen_at <=
(SELECT last_seen_at FROM {_TABLE} WHERE entry_count {{0}} ORDER BY last_seen_at DESC LIMIT 1 OFFSET %s)
"""


class DatabaseBackend:
    @contextmanager
    def _open_transaction(self) -> Iterator[Execute]:
        with database.atomic(), database.get_connection().cursor() as cursor:

            def execute(sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
                cursor.execute(sql, parameters)
                return cursor.fetchall() if cursor.description else []

            yield execute

    def _fetch_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return database.fetch_rows(sql, parameters)

    def append_entries(self, entries: Sequence[LogEntry]) -> None:
        max_visits = get_config().MAX_LIVE_VISITS
        with self._open_transaction() as execute:
            # Sorted, so that two processes cannot deadlock.
            for rows in batched(sorted(entries), database.MAX_PARAMETERS // 4):
                execute(_INSERT + ", ".join([_ROW] * len(rows)) + _ON_CONFLICT, list(chain(*rows)))
        # Random, because short-lived processes would never reach a count.
        if random.random() * max_visits < 20 * len(entries):
            with self._open_transaction() as execute:
                for condition in "= 1", "> 1":
                    execute(_EVICT.format(condition), [max_visits])

    def move_entries(self, append_entries: Callable[[Sequence[LogEntry]], None]) -> None:
        """Pass every log to `append_entries` and delete it. A log that grows meanwhile stays."""
        last_key = ""
        while entries := list(starmap(LogEntry, self._fetch_rows(_NEXT_ENTRIES, [last_key]))):
            append_entries(entries)
            with self._open_transaction() as execute:
                for entry in entries:
                    execute(_DELETE_UNCHANGED, [entry.visit_id, entry.line_count])
            last_key = entries[-1].visit_id

    def claim_batch(self, idle_since: float, limit: int) -> Batch | None:
        if not self._read_batch() and self._fetch_rows(_IDLE_KEYS, [idle_since, 1]):
            # If another worker claims concurrently, its batch is used.
            with suppress(IntegrityError, sqlite3.IntegrityError), self._open_transaction() as execute:
                if logs := [log for (log,) in execute(_DELETE_IDLE, [idle_since, idle_since, limit])]:
                    execute(
                        _INSERT + _ROW,
                        [_BATCH_KEY, _SEPARATOR.join([secrets.token_hex(16), *logs]), 0, idle_since],
                    )
        return self._read_batch()

    def _read_batch(self) -> Batch | None:
        for (text,) in self._fetch_rows(f'SELECT log FROM {_TABLE} WHERE "key" = %s', [_BATCH_KEY]):
            name, *logs = text.split(_SEPARATOR)
            return Batch(name, logs)
        return None

    def release_batch(self, name: str) -> None:
        with self._open_transaction() as execute:
            execute(
                f'DELETE FROM {_TABLE} WHERE "key" = %s AND substr(log, 1, %s) = %s',
                [_BATCH_KEY, len(name), name],
            )

    def count_visits(self) -> int:
        return sum(row[0] for row in self._fetch_rows(f"SELECT count(*) FROM {_TABLE} WHERE entry_count > 0"))

    def get_oldest_time(self) -> float | None:
        rows = self._fetch_rows(f"SELECT min(last_seen_at) FROM {_TABLE} WHERE entry_count > 0")
        return rows[0][0] if rows else None

    def clear(self) -> None:
        with self._open_transaction() as execute:
            execute(f"DELETE FROM {_TABLE}", [])


class SQLiteFileBackend(DatabaseBackend):
    """Uses a file beside the host's SQLite database, so that page views never take the host's write lock."""

    def __init__(self) -> None:
        self._host_path = sqlite_locking.get_file_path(database.get_connection())
        self._path = Path(f"{self._host_path}-recommender-visits")

    @contextmanager
    def _connect(self) -> Iterator[Execute]:
        with closing(sqlite3.connect(self._path, isolation_level="IMMEDIATE")) as connection, connection:
            connection.execute(
                f'CREATE TABLE IF NOT EXISTS {_TABLE} ("key" PRIMARY KEY, entry_count, last_seen_at, log)'
            )
            yield lambda sql, parameters: connection.execute(sql.replace("%s", "?"), parameters).fetchall()

    @contextmanager
    def _open_transaction(self) -> Iterator[Execute]:
        if not self._path.exists():
            self._path.touch()
            shutil.copymode(self._host_path, self._path)
        with self._connect() as execute:
            yield execute

    def _fetch_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        # Only a web process creates the file, so that it has write permission.
        if not self._path.exists():
            return []
        with self._connect() as execute:
            return execute(sql, parameters)

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
