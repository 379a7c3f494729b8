"""The worker's current activity, and whether a run is due."""

import time
from typing import Literal, NamedTuple

from django.utils import timezone

from recommender import database, sqlite_locking
from recommender.conf import get_config
from recommender.models.runs import Run, TaskLease
from recommender.time_units import MINUTE

RETRY_SECONDS = 10 * MINUTE
SMALL_SITE_VISITS = 1000


class Activity(NamedTuple):
    state: Literal["idle", "queued", "running"]
    # None until the worker has found a change to mine.
    run: Run | None = None


def get_leases() -> dict[str, TaskLease]:
    stored = TaskLease.objects.in_bulk()
    return {name: stored.get(name, TaskLease(name=name)) for name in ("collect", "check", "mine")}


def record_celery_heartbeat() -> None:
    TaskLease.objects.upsert("celery", finished=time.time())


def get_celery_heartbeat() -> float:
    """Return the Unix time at which a Celery worker last started a collection, or 0."""
    return TaskLease.objects.filter(name="celery").values_list("finished", flat=True).first() or 0


def is_worker_starved() -> bool:
    return sqlite_locking.is_writer_starved(database.get_connection())


def get_activity() -> Activity:
    lease = get_leases()["mine"]
    # A starved worker cannot renew its lease.
    if lease.is_held or (lease.holder and is_worker_starved()):
        return Activity("running", Run.objects.filter_unfinished().last())
    is_queued = lease.requested is not None and time.time() - lease.requested < RETRY_SECONDS
    return Activity("queued" if is_queued else "idle")


def is_dead(run: Run) -> bool:
    """Return whether the worker of `run` exited, and no later run has recorded that yet.

    A distributed run holds no lease while its jobs are queued, and any worker can resume it.
    """
    return run.finished is None and get_activity().run != run and not run.jobs.exists()


def is_mining_due() -> bool:
    # Beat checks every COLLECT_EVERY seconds, so waiting for its next check would exceed MINE_EVERY.
    lease, interval = get_leases()["mine"], get_config().MINE_EVERY - get_config().COLLECT_EVERY
    runs = list(Run.objects.order_by("-id")[:2])
    if lease.finished is None or lease.requested is not None or not runs:
        return True
    idle_seconds = time.time() - lease.finished
    has_failed = [run.finished is None or bool(run.error) for run in runs]
    if has_failed[0] or lease.error:
        # One failed run is retried immediately; consecutive failures back off.
        if has_failed in ([True], [True, False]):
            return True
        run_age = (timezone.now() - runs[0].started).total_seconds()
        return min(idle_seconds, run_age) >= min(interval, RETRY_SECONDS)
    if runs[0].counts["visits"] < SMALL_SITE_VISITS:
        # A new installation learns from each finished visit, using at most a tenth of a worker's time.
        return bool(idle_seconds >= min(interval, 10 * sum(runs[0].timings.values())))
    return idle_seconds >= interval


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".replace("\0", "").strip(": \n")[:2000]
