"""Celery tasks, which add themselves to the host's beat schedule."""

import time
from typing import Any

from celery import Celery, Task, current_app, shared_task
from celery.signals import import_modules
from django.db import Error, close_old_connections

from recommender.conf import get_config
from recommender.pipeline import scheduler, status
from recommender.time_units import HOUR
lazy from recommender.pipeline import distribution

# Override the host's defaults: no result, no redelivery (a lease recovers sooner), time for a large run.
TASK_OPTIONS: dict[str, Any] = {
    "ignore_result": True,
    "acks_late": False,
    "soft_time_limit": 6 * HOUR,
    "time_limit": 6 * HOUR + 60,
}
# A block is idempotent, so Celery may redeliver it. `distribution.MAX_ATTEMPTS` bounds the attempts.
BLOCK_OPTIONS: dict[str, Any] = {
    "acks_late": True,
    "reject_on_worker_lost": True,
    "autoretry_for": (Exception,),
    "retry_backoff": 5,
}


class ScheduledTask(Task):  # type: ignore[type-arg]
    """Backs off while no worker is running, because Redis keeps expired messages until one is consumed."""

    first_sent_at = last_sent_at = 0.0

    def apply_async(self, args: Any = None, kwargs: Any = None, *positional: Any, **options: Any) -> Any:
        if kwargs and kwargs.get("scheduled"):
            now = time.time()
            self.first_sent_at = self.first_sent_at or now
            try:
                close_old_connections()
                idle_seconds = now - max(status.get_celery_heartbeat(), self.first_sent_at)
            except Error:
                idle_seconds = 0
            if now - self.last_sent_at < min(idle_seconds / 4, HOUR):
                return None
            self.last_sent_at = now
        return super().apply_async(args, kwargs, *positional, **options)


@shared_task(base=ScheduledTask, **TASK_OPTIONS)
def collect(scheduled: bool = False) -> None:
    status.record_celery_heartbeat()
    scheduler.run_collection()


@shared_task(base=ScheduledTask, **TASK_OPTIONS)
def mine(scheduled: bool = False) -> None:
    if not scheduled or status.is_mining_due():
        scheduler.run_mining(send_task=assist.delay)


@shared_task(base=ScheduledTask, **TASK_OPTIONS | BLOCK_OPTIONS)
def assist(job_id: int) -> None:
    """Execute one block of a distributed run."""
    distribution.execute_job(job_id, assist.delay)


def register_periodic_tasks(sender: Celery, **kwargs: Any) -> None:
    """Beat only checks whether mining is due, so a restart or a dead worker never delays a run an hour."""
    conf = get_config()
    for task, interval in (collect, conf.COLLECT_EVERY), (mine, min(conf.COLLECT_EVERY, conf.MINE_EVERY)):
        periodic_call = sender.signature(task.name, kwargs={"scheduled": True})
        sender.add_periodic_task(interval, periodic_call, name=task.name, expires=2 * max(interval, HOUR))


# A host may import this module before it creates its app, or before it assigns its own schedule.
import_modules.connect(register_periodic_tasks)
if current_app.finalized:  # type: ignore[attr-defined]
    register_periodic_tasks(current_app)
else:
    current_app.on_after_finalize.connect(register_periodic_tasks)
