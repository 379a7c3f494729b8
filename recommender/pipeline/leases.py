"""Mutual exclusion between workers. A lease is a row, because PgBouncer rules out advisory locks."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from django.db import Error, connections

from recommender import database
from recommender.models.runs import TaskLease

TIMEOUT_SECONDS = 40.0
"""How long a lease stays valid after its last renewal."""


class LeaseLostError(Exception):
    pass


def compute_expiry() -> float:
    return time.time() + TIMEOUT_SECONDS


@dataclass(frozen=True)
class Lease:
    name: str
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)

    def renew(self) -> None:
        self.transfer(self.holder)

    def transfer(self, holder: str = "") -> Lease:
        """Renew the lease under `holder`, by default a new unique one."""
        lease = Lease(self.name, holder) if holder else Lease(self.name)
        if not self._update_row(holder=lease.holder, expires=compute_expiry()):
            raise LeaseLostError(f"The {self.name!r} lease expired, and another worker acquired it.")
        return lease

    def record_outcome(self, error: str) -> None:
        self._update_row(finished=time.time(), error=error)

    def release(self) -> None:
        self._update_row(holder="", expires=0)

    def _update_row(self, **values: object) -> int:
        return TaskLease.objects.filter(name=self.name, holder=self.holder).update(**values)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a transaction that commits only if the lease is still held."""
        with database.atomic():
            yield
            # Last, so that the row is locked only for the commit.
            self.renew()


@contextmanager
def acquire_lease(name: str, wait: bool = False) -> Iterator[Lease | None]:
    """Yield the lease, or None if another worker holds it and `wait` is false."""
    lease = Lease(name)
    TaskLease.objects.bulk_create([TaskLease(name=name)], ignore_conflicts=True)
    row = TaskLease.objects.filter(name=name)
    while not row.filter(expires__lt=time.time()).update(holder=lease.holder, expires=compute_expiry()):
        if not wait:
            yield None
            return
        time.sleep(0.5)
    try:
        with run_heartbeat(lease.renew):
            yield lease
    finally:
        # If the database is down the lease expires by itself, and the original exception must propagate.
        with suppress(Error):
            lease.release()


@contextmanager
def run_heartbeat(renew: Callable[[], object]) -> Iterator[None]:
    """Call `renew` periodically from a thread, so that a long computation does not delay it."""
    stopped = threading.Event()

    def renew_until_stopped() -> None:
        while not stopped.wait(TIMEOUT_SECONDS / 8):
            # A failed renewal is retried, and the worker detects a lost lease at its next write.
            with suppress(Error, LeaseLostError):
                renew()
            connections.close_all()

    # Inside the caller's transaction the row stays locked: no worker can acquire it, nor a thread renew it.
    if not database.get_connection().in_atomic_block:
        threading.Thread(target=renew_until_stopped, name="recommender-heartbeat", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
