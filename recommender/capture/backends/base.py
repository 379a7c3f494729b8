"""The interface of a store for live visits."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class LogEntry(NamedTuple):
    """The lines to append to one visitor's log."""

    visit_id: str
    text: str
    line_count: int
    last_event_time: float


class Batch(NamedTuple):
    name: str
    logs: Sequence[str]


class Backend(Protocol):
    """Stores up to MAX_LIVE_VISITS one-line logs and as many longer ones, evicting the longest idle.

    The separate limits keep a flood of requests without cookies from evicting real visits.
    """

    def append_entries(self, entries: Sequence[LogEntry]) -> None:
        """Entries may arrive late or twice. A log is idle from the latest `last_event_time` it was given."""

    def claim_batch(self, idle_since: float, limit: int) -> Batch | None:
        """Move up to `limit` idle logs into a batch. The same batch is returned until it is released."""

    def release_batch(self, name: str) -> None: ...

    def count_visits(self) -> int: ...

    def get_oldest_time(self) -> float | None:
        """Return the time of the last event in the log that has been idle longest."""

    def clear(self) -> None: ...
