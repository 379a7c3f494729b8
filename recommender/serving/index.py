"""The serving index: a machine's copy of the lists and page metadata, in one memory-mapped SQLite file.

Its tables have the names and columns of the database's, so the same SQL reads either.
"""

import json
import os
import sqlite3
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

from recommender import database
from recommender.digests import compute_digest
from recommender.models.pages import Page
from recommender.models.runs import RecommendationList
from recommender.ranking.scored_lists import SCORED_KINDS
from recommender.serving.links import PageMetadata
from recommender.serving.overlay import Overlay

LIST_KINDS = {"complex": "rules"} | {kind: kind for kind in ("blend", "trail", "sequence", *SCORED_KINDS)}
"""The `RecommendationList.kind` of each ranking. The index copies these kinds."""
PAGE_TABLE, LIST_TABLE = Page._meta.db_table, RecommendationList._meta.db_table
PAGE_COLUMNS = (*PageMetadata.__struct_fields__, "visits")
LIST_COLUMNS = ("id", "digest", "page", "kind", "first_generation", "data")
CACHE_SIZE_PRAGMA = "PRAGMA cache_size = -256;"
"""In KiB. The default of 2 MB for each connection would stay in the web process's heap."""
SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS {PAGE_TABLE} (id INTEGER PRIMARY KEY, {", ".join(PAGE_COLUMNS[1:])});
CREATE INDEX IF NOT EXISTS page_path ON {PAGE_TABLE} (site, path);
CREATE INDEX IF NOT EXISTS page_group ON {PAGE_TABLE} (translation_group) WHERE translation_group IS NOT NULL;
CREATE INDEX IF NOT EXISTS page_visits ON {PAGE_TABLE} (site, visits DESC, id);
CREATE INDEX IF NOT EXISTS page_model ON {PAGE_TABLE} (site, model_label, visits DESC, id);
CREATE TABLE IF NOT EXISTS {LIST_TABLE} (id INTEGER PRIMARY KEY, {", ".join(LIST_COLUMNS[1:])});
CREATE INDEX IF NOT EXISTS list_page ON {LIST_TABLE} (page, kind, first_generation);
CREATE TABLE IF NOT EXISTS page_digest (block INTEGER PRIMARY KEY, digest);
CREATE TABLE IF NOT EXISTS metadata (name PRIMARY KEY, value);
"""


def get_index_path() -> Path:
    """Return the index's path for this database and schema, in a directory that only this user can read."""
    user_id = os.geteuid() if hasattr(os, "geteuid") else None
    directory = Path(tempfile.gettempdir(), f"django-recommender-{user_id}")
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if user_id is not None and (status.st_uid != user_id or status.st_mode & 0o077):
        raise PermissionError(f"{directory} must belong to this user and have mode 700.")
    values = database.get_connection().settings_dict
    identity = [str(values[name]) for name in ("ENGINE", "HOST", "PORT", "USER", "OPTIONS")]
    name = os.path.abspath(values["NAME"]) if "sqlite" in values["ENGINE"] else values["NAME"]
    return directory / f"{compute_digest(identity, name, SCHEMA, LIST_KINDS) % 2**64:016x}.sqlite3"


def delete_index(path: Path) -> None:
    for suffix in "", "-wal", "-shm":
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class ServingIndex:
    """A process's read connection to the index."""

    def __init__(self) -> None:
        self._connection: sqlite3.Connection | None = None
        self._path, self._inode = Path(), 0
        self._lock = Lock()
        os.register_at_fork(after_in_child=self._reset_after_fork)

    def _reset_after_fork(self) -> None:
        self._lock = Lock()
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def read_overlay(self) -> Overlay | None:
        """Return the overlay of the last completed update, or None if there is no usable index."""
        with suppress(OSError, sqlite3.Error):
            path = get_index_path()
            # A cleaner of temporary files may have deleted it, and another process may have rebuilt it.
            if (inode := path.stat().st_ino) != self._inode or path != self._path:
                self.close()
                self._path, self._inode = path, inode
            for (text,) in self.fetch_rows("SELECT value FROM metadata WHERE name = 'overlay'", ()):
                return Overlay(*json.loads(text))
        return None

    def fetch_rows(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        with self._lock:
            try:
                if self._connection is None:
                    uri = f"{self._path.as_uri()}?mode=rw"
                    self._connection = sqlite3.connect(uri, timeout=0.05, uri=True, check_same_thread=False)
                    self._connection.executescript(f"{CACHE_SIZE_PRAGMA} PRAGMA mmap_size = 2147418112;")
                return self._connection.execute(sql.replace("%s", "?"), parameters).fetchall()
            except sqlite3.DatabaseError as error:
                # The base class means corruption. The next update rebuilds the file.
                if type(error) is sqlite3.DatabaseError:
                    delete_index(self._path)
                raise
