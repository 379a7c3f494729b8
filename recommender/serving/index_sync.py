"""Updates the serving index from the database, copying only the rows that differ."""

import json
import sqlite3
from array import array
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import batched
from typing import Any

from django.core.files import locks
from django.db.models import F, Max, StringAgg, TextField, Value
from django.db.models.functions import MD5, Concat

from recommender import database
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page, Status
from recommender.models.runs import RecommendationList, Run
from recommender.serving import index
from recommender.serving.index import LIST_COLUMNS, LIST_TABLE, PAGE_COLUMNS, PAGE_TABLE
from recommender.serving.overlay import OverlayReader

BLOCK_SIZE = 200
"""The number of consecutive page ids that share one digest."""
SCAN_SIZE = 25 * BLOCK_SIZE
LIST_BATCH_SIZE = 50
"""The memory of the largest batch stays in the web process that updates the index."""


def sync_index() -> bool:
    """Bring the index up to date. Return False at once if another process is doing so."""
    path = index.get_index_path()
    with path.with_suffix(".lock").open("ab") as lock_file:
        if not locks.lock(lock_file, locks.LOCK_EX | locks.LOCK_NB):
            return False
        try:
            if not path.exists():
                # A stale write-ahead log would corrupt the new file.
                index.delete_index(path)
            with closing(sqlite3.connect(path)) as connection:
                _update_index(connection)
        finally:
            # Explicitly, because a forked child shares the descriptor.
            locks.unlock(lock_file)
    return True


def _update_index(connection: sqlite3.Connection) -> None:
    connection.executescript(f"{index.SCHEMA} {index.CACHE_SIZE_PRAGMA} PRAGMA synchronous = NORMAL;")
    # Read first, so that the copied rows are at least as new as the overlay says.
    overlay = OverlayReader().read_overlay()
    # A restored or recreated database may reuse a run's id.
    run = repr(
        [overlay.generation, *Run.objects.filter(pk=overlay.generation).values_list("started", flat=True)]
    )
    _sync_pages(connection)
    is_same_run = ("run", run) in connection.execute("SELECT * FROM metadata").fetchall()
    obsolete_ids = [] if is_same_run else _copy_new_lists(connection, overlay.generation)
    # Readers switch to the new generation's lists at this commit.
    with connection:
        connection.executemany(
            "REPLACE INTO metadata VALUES (?, ?)", [("run", run), ("overlay", json.dumps(overlay))]
        )
        _delete_rows(connection, LIST_TABLE, obsolete_ids)
    # Readers map only the main file, and must copy each page that is still in the log.
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _sync_pages(connection: sqlite3.Connection) -> None:
    # Other pages' paths may contain secrets, and are never read.
    pages = Page.objects.filter(status__in=[*RECOMMENDABLE_STATUSES, Status.MERGED])
    stored_digests = dict(connection.execute("SELECT * FROM page_digest"))
    digests = dict(_iter_block_digests(pages))
    for block in sorted({block for block, _ in digests.items() ^ stored_digests.items()}):
        id_range = block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE - 1
        rows = set(pages.filter(id__range=id_range).values_list(*PAGE_COLUMNS))
        stored_rows = set(
            connection.execute(f"SELECT * FROM {PAGE_TABLE} WHERE id BETWEEN ? AND ?", id_range)
        )
        # A row that changes and changes back around this read must not leave a matching digest.
        is_stable = dict(_iter_block_digests(pages, *id_range)).get(block) == digests.get(block)
        with connection:
            _delete_rows(connection, PAGE_TABLE, [row[0] for row in stored_rows - rows])
            _insert_rows(connection, PAGE_TABLE, sorted(rows - stored_rows))
            connection.execute("DELETE FROM page_digest WHERE block = ?", [block])
            if rows:
                connection.execute(
                    "INSERT INTO page_digest VALUES (?, ?)", [block, is_stable and digests.get(block)]
                )


def _iter_block_digests(
    pages: Any, first_id: int = 0, last_id: int | None = None
) -> Iterator[tuple[int, str]]:
    """Have the database hash each block of `pages`, so that unchanged rows are not transferred."""
    if last_id is None:
        last_id = Page.objects.aggregate(last_id=Max("id", default=0))["last_id"]
    row_text = Concat(
        *(part for column in PAGE_COLUMNS for part in (column, Value("|"))), output_field=TextField()
    )
    is_orderable = database.get_connection().features.supports_aggregate_order_by_clause
    digest = MD5(StringAgg(row_text, Value("\n"), order_by="id" if is_orderable else None))
    blocks = pages.values(block=F("id") / BLOCK_SIZE).annotate(digest=digest).values_list("block", "digest")
    for start in range(first_id, last_id + 1, SCAN_SIZE):
        yield from blocks.filter(id__range=(start, min(last_id, start + SCAN_SIZE - 1)))


def _copy_new_lists(connection: sqlite3.Connection, generation: int) -> Sequence[int]:
    """Copy the lists that the index lacks, and return the ids of those that the database has pruned."""
    lists = RecommendationList.objects.filter(
        kind__in=index.LIST_KINDS.values(), first_generation__lte=generation
    )
    stored_keys = f"SELECT {', '.join(LIST_COLUMNS[:-1])} FROM {LIST_TABLE} WHERE id > ? AND id <= ?"
    # After a refit this holds every old list's id, for which a list would take five times the memory.
    obsolete_ids, last_id = array("q"), 0
    for keys in batched(lists.iter_rows(*LIST_COLUMNS[1:-1], batch_size=BLOCK_SIZE), BLOCK_SIZE):
        missing_keys = {key[0]: key for key in keys}
        # The first range may span all the old lists, so the cursor is not read whole.
        for key in connection.execute(stored_keys, [last_id, last_id := keys[-1][0]]):
            if key[0] not in missing_keys:
                obsolete_ids.append(key[0])
            elif missing_keys[key[0]] == key:
                del missing_keys[key[0]]
        for ids in batched(missing_keys, LIST_BATCH_SIZE):
            rows = list(lists.filter(id__in=ids).values_list(*LIST_COLUMNS))
            with connection:
                _insert_rows(connection, LIST_TABLE, rows)
    obsolete_ids.extend(key[0] for key in connection.execute(stored_keys, [last_id, 2**63 - 1]))
    return obsolete_ids


def _insert_rows(connection: sqlite3.Connection, table: str, rows: Sequence[Sequence[Any]]) -> None:
    if rows:
        connection.executemany(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def _delete_rows(connection: sqlite3.Connection, table: str, ids: Sequence[int]) -> None:
    connection.executemany(f"DELETE FROM {table} WHERE id = ?", zip(ids))
