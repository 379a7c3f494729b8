"""Access to the database that the routers choose for this app, and bulk inserts into it."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from itertools import batched, chain, repeat
from operator import add
from types import SimpleNamespace
from typing import Any

from django.apps import apps
from django.db import connections, router, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models import Model

from recommender import sqlite_locking
from recommender.compat.sqlite import watch_iterator_cursors

MAX_PARAMETERS = 900
"""The batch size for `IN (...)` queries, below SQLite's limit of 999 parameters."""

_COPY_HEADER, _COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_LENGTH = struct.Struct(">i")
_FIXED_WIDTH_FORMATS = {
    "boolean": "?",
    "smallint": "h",
    "integer": "i",
    "bigint": "q",
    "double precision": "d",
}


def get_alias() -> str:
    return router.db_for_write(apps.get_model("recommender", "Page"))


def get_connection() -> BaseDatabaseWrapper:
    return connections[get_alias()]


def atomic() -> AbstractContextManager[None]:
    """Open a write transaction. On SQLite it never overlaps one of the host's, so keep it short."""
    connection = get_connection()
    if _needs_write_lock(connection):
        return sqlite_locking.write_exclusively(connection)
    return transaction.atomic(connection.alias)


def guard_writes[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    """Run `method` in `atomic()` on SQLite, unless a transaction is already open."""

    @wraps(method)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with atomic() if _needs_write_lock(get_connection()) else nullcontext():
            return method(*args, **kwargs)

    return wrapper


def _needs_write_lock(connection: BaseDatabaseWrapper) -> bool:
    """A write inside one of the host's transactions or `iterator()` loops is part of it."""
    is_sqlite = connection.vendor == "sqlite"
    return is_sqlite and connection.get_autocommit() and not sqlite_locking.has_open_cursor(connection)


def track_host_transactions() -> None:
    """Make this app's writes wait for the host's transactions and iterators on the same SQLite file."""
    connection_created.connect(_track_connection)
    watch_iterator_cursors(_track_cursor)


def _track_connection(connection: BaseDatabaseWrapper, **kwargs: Any) -> None:
    if connection.vendor == "sqlite" and connection.alias == get_alias():
        sqlite_locking.track_transactions(connection)


def _track_cursor(connection: BaseDatabaseWrapper) -> Callable[[], None] | None:
    return sqlite_locking.track_cursor(connection) if connection.alias == get_alias() else None


def fetch_rows(sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Run raw SQL on the request path, where the ORM would triple a query's cost."""
    with get_connection().cursor() as cursor:
        cursor.execute(sql, parameters)
        rows: list[tuple[Any, ...]] = cursor.fetchall()
    return rows


def pack_integers(numbers: Iterable[int]) -> bytes:
    """Encode `numbers` as the little-endian int32 array that the binary columns store."""
    values = tuple(numbers)
    return struct.pack(f"<{len(values)}i", *values)


def unpack_integers(data: bytes | memoryview) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 4}i", data)


def _encode_copy_column(column_type: str | None, values: Sequence[Any]) -> Iterable[bytes]:
    """Encode `values` for binary COPY: each is prefixed with its length, which is -1 for NULL."""
    if None in values:
        non_null = iter(_encode_copy_column(column_type, [value for value in values if value is not None]))
        return [_LENGTH.pack(-1) if value is None else next(non_null) for value in values]
    if column_type in _FIXED_WIDTH_FORMATS:
        layout = struct.Struct(">i" + _FIXED_WIDTH_FORMATS[column_type])
        return map(layout.pack, repeat(layout.size - _LENGTH.size), values)
    data = values if column_type == "bytea" else [text.encode() for text in values]
    return map(add, map(_LENGTH.pack, map(len, data)), data)


def _iter_copy_chunks(column_types: Sequence[str | None], rows: Sequence[Sequence[Any]]) -> Iterator[bytes]:
    """Yield 500 rows at a time, so that the server stores one chunk while the next is encoded."""
    yield _COPY_HEADER
    for start in range(0, len(rows), 500):
        fields = map(_encode_copy_column, column_types, zip(*rows[start : start + 500], strict=True))
        yield b"".join(
            chain.from_iterable(zip(repeat(struct.pack(">h", len(column_types))), *fields, strict=False))
        )
    yield _COPY_TRAILER


def _read_next_chunk(chunks: Iterator[bytes], size: int) -> bytes:
    return next(chunks, b"")


def insert_rows(model: type[Model], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Insert `rows` of numbers, text and bytes, by COPY on PostgreSQL. Field defaults are not applied."""
    connection = get_connection()
    table = f"{model._meta.db_table} ({', '.join(map(connection.ops.quote_name, columns))})"
    type_by_column = {field.column: field.db_type(connection) for field in model._meta.fields}
    column_types = [type_by_column[column] for column in columns]
    with atomic(), connection.cursor() as cursor, connection.wrap_database_errors:
        for batch in batched(rows, 20000):
            if connection.vendor != "postgresql":
                cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(columns))})", batch)
                continue
            statement = f"COPY {table} FROM STDIN (FORMAT binary)"
            chunks = _iter_copy_chunks(column_types, batch)
            if hasattr(cursor.cursor, "copy_expert"):
                cursor.cursor.copy_expert(statement, SimpleNamespace(read=partial(_read_next_chunk, chunks)))
            else:
                with cursor.cursor.copy(statement) as copy:
                    for chunk in chunks:
                        copy.write(chunk)
