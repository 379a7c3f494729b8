"""Where visitors' logs stay until they are idle: in Redis if that is available, or else in the database."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver

from recommender import database
from recommender.capture import background
from recommender.capture.backends.base import Backend, Batch, LogEntry
from recommender.capture.backends.sql import DatabaseBackend, SQLiteFileBackend
from recommender.capture.buffer import WriteBuffer
from recommender.capture.log import Event
from recommender.conf import get_config
lazy from recommender.capture.backends.redis import RedisBackend

__all__ = ["Backend", "Batch", "event_buffer", "get_backend", "list_backends"]

FLUSH_INTERVAL = 0.25


def get_backend() -> Backend:
    """Return the backend that receives new events."""
    return list_backends()[-1]


@cache
def list_backends() -> Sequence[Backend]:
    """Return every backend that may hold visits, including those used under earlier settings."""
    backends = [DatabaseBackend()]
    connection: Any = database.get_connection()
    if connection.vendor == "sqlite" and not connection.is_in_memory_db() and not background.is_inline():
        backends.append(SQLiteFileBackend())
    url = get_config().REDIS_URL
    return [*backends, RedisBackend(url, fallback=backends[-1])] if url else backends


@receiver(setting_changed)
def _clear_backends(**kwargs: Any) -> None:
    list_backends.cache_clear()


def write_events(events: Sequence[tuple[str, Event]]) -> None:
    """Append each event to the log of its visit id."""
    grouped: dict[str, list[Event]] = {}
    for visit_id, event in events:
        grouped.setdefault(visit_id, []).append(event)
    get_backend().append_entries(
        [
            LogEntry(
                visit_id, "".join(map(Event.encode, group)), len(group), max(event.time for event in group)
            )
            for visit_id, group in grouped.items()
        ]
    )


event_buffer = WriteBuffer(write_events, FLUSH_INTERVAL, idle_timeout=10)
