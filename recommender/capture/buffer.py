"""Bounded in-memory queues, which let a request record something without waiting for I/O."""

import os
import signal
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, ClassVar

from django.db import DataError

from recommender.capture import background
from recommender.capture.errors import record_error, record_exception

BATCH_SIZE = 1000


class WriteBuffer[T]:
    """Passes the added items to `write` in a background thread, every `interval` seconds and at exit.

    A batch is retried until `write` returns, so `write` must tolerate duplicates.
    """

    instances: ClassVar[list[WriteBuffer[Any]]] = []
    is_terminating: ClassVar[bool] = False

    def __init__(
        self,
        write: Callable[[Sequence[T]], object],
        interval: float,
        max_size: int = 10_000,
        idle_timeout: float = 0,
    ) -> None:
        self._write, self._max_size = write, max_size
        self._items = deque[T]()
        self._worker = background.Worker(self._flush_or_retry, interval, idle_timeout, run_at_exit=True)
        self.instances.append(self)
        os.register_at_fork(after_in_child=self._items.clear)

    def add(self, item: T) -> None:
        if background.is_inline():
            try:
                background.run_inline(partial(self._write, [item]))
            except Exception as error:
                record_error("lost", error)
        elif len(self._items) >= self._max_size:
            record_error("lost", f"Write buffer is full (max_size={self._max_size}); item dropped.")
        else:
            self._items.append(item)
            self._worker.activate()
            if self.is_terminating:
                self.flush()

    def flush(self) -> None:
        """Write the buffered items now, waiting a few seconds at most."""
        self._worker.run_step_now()

    def _flush_or_retry(self) -> None:
        while self._items:
            batch = [self._items.popleft() for _ in range(min(len(self._items), BATCH_SIZE))]
            try:
                self._write_valid_items(batch)
            except Exception as error:
                self._items.extendleft(reversed(batch))
                record_exception(error)
                background.close_connections()
                self._worker.activate()
                return
            if len(batch) < BATCH_SIZE:
                return

    def _write_valid_items(self, items: Sequence[T]) -> None:
        """Drop an item that can never be written, which would otherwise block all later ones."""
        try:
            self._write(items)
        except (ValueError, TypeError, DataError) as error:
            if len(items) == 1:
                return record_error("lost", error)
            for item in items:
                self._write_valid_items([item])


@cache
def flush_on_sigterm() -> None:
    """Wrap an ASGI server's SIGTERM handler. uvicorn exits by raising the signal, which skips `atexit`."""
    server_handler = signal.getsignal(signal.SIGTERM)
    if not callable(server_handler):
        return

    def handle_signal(*arguments: Any) -> None:
        WriteBuffer.is_terminating = True
        server_handler(*arguments)
        for buffer in WriteBuffer.instances:
            buffer.flush()

    # Only the main thread may set a handler.
    with suppress(ValueError):
        signal.signal(signal.SIGTERM, handle_signal)
