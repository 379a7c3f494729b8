"""The worker's cycle: collect visits, crawl pages, mine. Commands and Celery tasks both call it."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from django.db import Error

from recommender.models.runs import Run, TaskLease
from recommender.pipeline import leases, retention, status
lazy from recommender.analytics import aggregation
lazy from recommender.capture.collector import collect_visits
lazy from recommender.catalogue.crawler.cycle import crawl_until_complete, run_crawl_cycle
lazy from recommender.pipeline.distribution import TaskSender
lazy from recommender.pipeline.loading import VisitsChangedError
lazy from recommender.pipeline.runner import execute_run

logger = logging.getLogger("recommender")
POLL_SECONDS = 1.0


def run_collection(wait: bool = False, recheck: bool = False, finish_crawl: bool = False) -> list[str]:
    """Store idle visits and crawl pages. Return the errors; none stops a later step.

    With `recheck`, pages are crawled again regardless of their age. `finish_crawl` does that too, and goes on
    until no page is queued.
    """
    crawl_pages = crawl_until_complete if finish_crawl else partial(run_crawl_cycle, again=recheck)
    steps = ("collect", "Collecting visits", _collect_and_prune), ("check", "Checking pages", crawl_pages)
    errors = []
    for lease_name, label, execute_step in steps:
        try:
            with _hold_task_lease(lease_name, wait) as lease:
                if lease:
                    execute_step()
        except Exception as error:
            logger.exception("%s failed", label)
            errors.append(f"{label} failed. {status.describe_error(error)}")
    return errors


def _collect_and_prune() -> None:
    retention.prune_replaced()
    aggregation.prune_totals()
    collect_visits(aggregation.aggregate_visits)


def run_mining(force: bool = False, wait: bool = False, send_task: TaskSender | None = None) -> Run | None:
    """Mine and publish. Return None if nothing changed, or if a run is in progress and `wait` is false.

    With `force`, all visits are counted and the blend is refitted. With `send_task`, a large run is
    distributed, and is returned before it finishes.
    """
    with _hold_task_lease("mine", wait) as lease:
        if not lease:
            return None
        TaskLease.objects.filter(name="mine").update(requested=None)
        try:
            retention.prune_replaced()
            with suppress(VisitsChangedError):
                return execute_run(lease, force, send_task)
            return execute_run(lease, force, send_task)
        finally:
            # A distributed run has taken the lease, and prunes when it finishes.
            with suppress(leases.LeaseLostError):
                lease.renew()
                retention.prune_expired(lease)


def wait_for_next_cycle(deadline: float) -> None:
    """Sleep until `time.monotonic()` reaches `deadline`, or until a run is requested."""
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        time.sleep(min(remaining_seconds, POLL_SECONDS))
        with suppress(Error):
            if status.get_activity().state == "queued":
                return


@contextmanager
def _hold_task_lease(name: str, wait: bool) -> Iterator[leases.Lease | None]:
    """Acquire the lease, and record the finish time and any exception on its row."""
    with leases.acquire_lease(name, wait) as lease:
        message = ""
        try:
            yield lease
        except BaseException as error:
            message = status.describe_error(error)
            raise
        finally:
            if lease:
                with suppress(Error):
                    lease.record_outcome(message)
