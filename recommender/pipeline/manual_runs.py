"""The dashboard's "Mine now": a cycle on a worker if there is one, or else in a thread of this process."""

import logging
import threading
import time

from django.db import connections
lazy from celery import current_app

from recommender import database
from recommender.catalogue.scheduling import request_site_recrawl
from recommender.conf import get_config
from recommender.models.runs import TaskLease
from recommender.pipeline import leases, scheduler, status

logger = logging.getLogger("recommender")
LEASE_NAME = "manual"
PICKUP_SECONDS = 10
"""How long a request may wait with no sign of a worker before it counts as abandoned."""


def request_run() -> None:
    """Request a crawl and a run, and return without waiting for them."""
    request_site_recrawl()
    TaskLease.objects.upsert("mine", requested=time.time())
    database.get_connection().on_commit(threading.Thread(target=_handle_request, daemon=True).start)


def is_request_abandoned() -> bool:
    """Return whether nothing is left that could serve the pending request, as after a restart."""
    requested_at = status.get_leases()["mine"].requested or 0
    is_any_lease_held = TaskLease.objects.filter(expires__gt=time.time()).exists()
    return time.time() - requested_at > PICKUP_SECONDS and not is_any_lease_held and not _is_celery_running()


def was_manual_cycle(finished_at: float) -> bool:
    """Return whether the collection that ended at `finished_at` ran in a web process, not on a worker."""
    # A lease that was never released keeps its expiry time.
    lease = TaskLease.objects.filter(name=LEASE_NAME).first()
    return lease is not None and finished_at <= max(lease.finished or 0, lease.expires)


def _is_celery_running() -> bool:
    return time.time() - status.get_celery_heartbeat() < 3 * get_config().COLLECT_EVERY


def _handle_request() -> None:
    try:
        if _is_celery_running():
            _send_celery_tasks()
        elif not _wait_for_worker():
            _run_cycle()
    except Exception:
        logger.exception("Mining failed")
    finally:
        connections.close_all()


def _send_celery_tasks() -> None:
    # Without a broker URL, beat's next tasks find the request.
    if current_app.conf.broker_url:
        mine = current_app.signature("recommender.tasks.mine", immutable=True)
        current_app.send_task("recommender.tasks.collect", link=mine, ignore_result=True)


def _wait_for_worker() -> bool:
    """Return whether a `recommender_mine --every` took the request. Mining grows a web process's memory."""
    should_wait = status.get_leases()["collect"].finished is not None
    while should_wait:
        time.sleep(1.5 * scheduler.POLL_SECONDS)
        rows = status.get_leases()
        should_wait = bool(rows["mine"].requested) and any(row.is_held for row in rows.values())
    return not status.get_leases()["mine"].requested


def _run_cycle() -> None:
    with leases.acquire_lease(LEASE_NAME, wait=True):
        try:
            # An earlier request's thread may have served this one too.
            if status.get_leases()["mine"].requested:
                scheduler.run_collection(recheck=True)
                scheduler.run_mining(wait=True)
        finally:
            TaskLease.objects.filter(name=LEASE_NAME).update(finished=time.time())
