"""Provides the current snapshot, and keeps it within ten seconds of the database."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any

from django.core.signals import setting_changed

from recommender import database
from recommender.capture import background
from recommender.capture.errors import record_exception
from recommender.capture.object_changes import watch_catalogued_models
from recommender.capture.visitor import current_visitor
from recommender.models.state import state_changed
from recommender.serving.index import ServingIndex
from recommender.serving.index_sync import sync_index
from recommender.serving.overlay import Overlay, OverlayReader
from recommender.serving.snapshot import Snapshot

POLL_INTERVAL = 2
MAX_AGE = 10
"""A request waits for a poll if none has run for this many seconds, as in a frozen container."""
MAX_INDEX_LAG = 5
"""The database is read instead of an index that has missed a change to the pages for this many seconds."""
IDLE_TIMEOUT = 600
START_TIMEOUT = 1
SYNC_RETRY_INTERVAL = 30


@contextmanager
def disable_timeout() -> Iterator[None]:
    """Query on the caller's connection and propagate exceptions, as outside a request."""
    with current_visitor.set(None):
        yield


class SnapshotLoader:
    def __init__(self) -> None:
        self.index = ServingIndex()
        self._poller = background.Worker(self._poll, POLL_INTERVAL, IDLE_TIMEOUT)
        self._updater = background.Worker(self._update_index, 1)
        self._change_count = 0
        self._next_sync_time = 0.0
        self.reset()

    def reset(self, **kwargs: Any) -> None:
        self.snapshot: Snapshot | None = None
        self._source_key: object = None
        # The index's overlay when it was first seen to be behind, and the time of that.
        self._lag: tuple[Overlay | None, float] | None = None
        self.invalidate()

    def invalidate(self, **kwargs: Any) -> None:
        """Make the next read wait for the database, since this process has changed it."""
        self._change_count += 1
        self._overlay_reader = OverlayReader()
        self._poll_time = -math.inf
        self._must_be_current = True

    def get_snapshot(self) -> Snapshot:
        """During a request, return the previous snapshot if the database fails."""
        is_polled = current_visitor.get() is not None and not background.is_inline()
        age, snapshot = monotonic() - self._poll_time, self.snapshot
        if snapshot is None or age > (MAX_AGE if is_polled else POLL_INTERVAL):
            self._must_be_current = True
            try:
                return self._run_query(self._refresh)
            except Exception as error:
                if current_visitor.get() is None or (snapshot := self.snapshot) is None:
                    raise
                record_exception(error)
        if is_polled:
            self._poller.activate()
        return snapshot

    def is_local(self) -> bool:
        """Return whether a request can be served without a query."""
        return (
            self.snapshot is not None and self.snapshot.is_local and monotonic() - self._poll_time < MAX_AGE
        )

    def preload(self) -> None:
        """Load a snapshot at start-up, leaving no thread or database connection for a fork to inherit."""
        if self.snapshot is not None or background.is_inline():
            return
        if overlay := self.index.read_overlay():
            self._set_snapshot(overlay, overlay)
            return

        def load_snapshot() -> None:
            with suppress(Exception):
                self._refresh()
            background.close_connections()

        thread = threading.Thread(target=load_snapshot, daemon=True)
        thread.start()
        thread.join(START_TIMEOUT)

    def _run_query[T](self, job: Callable[[], T]) -> T:
        if (visitor := current_visitor.get()) is None:
            return job()
        if background.is_inline():
            return background.run_inline(job)
        start_time = monotonic()
        try:
            return self._poller.call(job, visitor.remaining_timeout)
        finally:
            visitor.remaining_timeout -= monotonic() - start_time

    def _fetch_from_database(self, has_index: bool, sql: str, parameters: Sequence[Any]) -> list[Any]:
        try:
            return self._run_query(partial(database.fetch_rows, sql, parameters))
        except Exception:
            if not has_index or current_visitor.get() is None:
                raise
            return self.index.fetch_rows(sql, parameters)

    def _poll(self) -> None:
        try:
            self._refresh()
        except Exception as error:
            record_exception(error)
            background.close_connections()
            # While the database is down, the thread retries and requests do not.
            self._poll_time = monotonic()
            return
        if self._lag and monotonic() >= self._next_sync_time:
            self._updater.activate()

    def _update_index(self) -> None:
        try:
            if sync_index():
                self._refresh()
        except Exception as error:
            self._next_sync_time = monotonic() + SYNC_RETRY_INTERVAL
            record_exception(error)

    def _refresh(self) -> Snapshot:
        change_count, start_time = self._change_count, monotonic()
        overlay = self._overlay_reader.read_overlay()
        watch_catalogued_models(overlay.version)
        indexed = None if background.is_inline() else self.index.read_overlay()
        if indexed and (indexed.generation, indexed.version) == (overlay.generation, overlay.version):
            self._lag, self._must_be_current = None, False
        elif self._lag is None or self._lag[0] != indexed:
            self._lag = indexed, start_time
        is_usable = self._lag is None or (
            indexed is not None
            and not self._must_be_current
            and (indexed.version == overlay.version or start_time - self._lag[1] < MAX_INDEX_LAG)
        )
        snapshot = self._set_snapshot(overlay, indexed, is_local=is_usable)
        # A change announced during the read may be missing from it.
        self._poll_time = start_time if change_count == self._change_count else -math.inf
        return snapshot

    def _set_snapshot(self, overlay: Overlay, indexed: Overlay | None, is_local: bool = True) -> Snapshot:
        snapshot = self.snapshot
        if is_local and indexed:
            overlay = overlay._replace(generation=indexed.generation)
        key = overlay, is_local, indexed and indexed.version, self._change_count
        if snapshot is None or key != self._source_key:
            fetch_rows = (
                self.index.fetch_rows if is_local else partial(self._fetch_from_database, bool(indexed))
            )
            snapshot = self.snapshot = Snapshot(overlay, fetch_rows, is_local=is_local)
            self._source_key = key
        return snapshot


loader = SnapshotLoader()
get_snapshot = loader.get_snapshot
state_changed.connect(loader.invalidate)
setting_changed.connect(loader.reset)
