"""Run each block of a large run as a Celery task.

Celery queues, acknowledges and retries the tasks. Without a result backend it has no chord and no limit on
redeliveries, so a Job row holds each task's result and attempt count.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

from django.db.models import F

from recommender.models.runs import Job, Run
from recommender.pipeline import retention, stages
from recommender.pipeline.artifacts import ArtifactStore
from recommender.pipeline.checkpoints import FORMAT_VERSION
from recommender.pipeline.context import JobResult, RunContext
from recommender.pipeline.leases import Lease, LeaseLostError, run_heartbeat
from recommender.pipeline.planning import Plan
from recommender.pipeline.serialization import decode_value, encode_value
from recommender.pipeline.status import describe_error

MAX_ATTEMPTS = 3
type TaskSender = Callable[[int], object]
"""Queues a task that calls `execute_job` with this job id."""


class TooManyAttemptsError(Exception):
    pass


def create_jobs(run_id: int, plan: Plan, lease: Lease) -> None:
    jobs = [Job(run_id=run_id, stage="plan", number=FORMAT_VERSION, result=encode_value(plan))]
    for name in stages.STAGES:
        jobs += [
            Job(run_id=run_id, stage=name, number=index) for index in range(stages.count_jobs(plan, name))
        ]
    with lease.transaction():
        Job.objects.bulk_create(jobs)


def is_resumable(run_id: int) -> bool:
    """Return whether the run is distributed, with a plan that this version can read."""
    return Job.objects.filter(run=run_id, stage="plan", number=FORMAT_VERSION).exists()


def dispatch_run(run_id: int, lease: Lease, send_task: TaskSender) -> None:
    """Transfer `lease` to the run's tasks, and queue the jobs that can start.

    The lease expires when no task is running. Calling this again then replaces the messages of a killed
    worker, which Redis would redeliver only after its visibility timeout of an hour.
    """
    lease.transfer(_get_shared_lease(run_id).holder)
    _send_pending_jobs(run_id, send_task)


def execute_job(job_id: int, send_task: TaskSender) -> None:
    """Execute the job, and queue the next stage if it finishes its own. A late duplicate does nothing."""
    job = Job.objects.filter_pending().filter(pk=job_id, run__finished=None).first()
    if job is None or not is_resumable(job.run_id):
        return
    with suppress(LeaseLostError):
        lease, is_publication = _get_shared_lease(job.run_id), job.stage == "publish"
        # Duplicates of any other job write identical rows, but publication must be exclusive.
        lease = lease.transfer() if is_publication else lease
        with lease.transaction():
            Job.objects.filter(pk=job.pk).update(attempts=F("attempts") + 1)
        try:
            result = _execute_attempt(job, lease)
        except Exception as error:
            if is_publication or job.attempts + 1 >= MAX_ATTEMPTS:
                _close_run(job.run_id, lease, describe_error(error))
            raise
        if is_publication:
            _close_run(job.run_id, lease)
        elif _store_result(job, result, lease):
            _send_pending_jobs(job.run_id, send_task)


def _get_shared_lease(run_id: int) -> Lease:
    return Lease("mine", f"run {run_id}")


def _send_pending_jobs(run_id: int, send_task: TaskSender) -> None:
    """Queue the unfinished jobs of the first stage that has any."""
    pending = list(Job.objects.filter_pending().filter(run=run_id).order_by("pk"))
    for job in pending:
        if job.stage == pending[0].stage:
            send_task(job.pk)


def _execute_attempt(job: Job, lease: Lease) -> JobResult:
    if job.attempts >= MAX_ATTEMPTS:
        raise TooManyAttemptsError(
            f"Block {job.number} of stage {job.stage!r} lost its worker {job.attempts} times. "
            "Check that workers have enough memory."
        )
    with run_heartbeat(lease.renew):
        finished = Job.objects.filter(run=job.run_id, result__isnull=False).exclude(stage=job.stage)
        (_, plan), *rows = finished.order_by("pk").values_list("stage", "result")
        context = RunContext(job.run_id, lease, ArtifactStore(is_shared=True), decode_value(plan))
        for name, group in groupby(rows, itemgetter(0)):
            context.results[name] = [decode_value(result) for _, result in group]
        return stages.execute_job(context, job.stage, job.number)


def _store_result(job: Job, result: JobResult, lease: Lease) -> bool:
    """Return True for exactly one job of each stage: the last to finish."""
    pending = Job.objects.filter_pending().filter(run=job.run_id, stage=job.stage)
    encoded = encode_value(result)
    with lease.transaction():
        # Locks the lease's row, so that the jobs of a stage finish one at a time.
        lease.renew()
        return bool(pending.filter(pk=job.pk).update(result=encoded)) and not pending.exists()


def _close_run(run_id: int, lease: Lease, error: str = "") -> None:
    if error:
        with lease.transaction():
            Run.objects.filter(pk=run_id).mark_failed(error)
    with run_heartbeat(lease.renew):
        retention.prune_expired(lease)
    lease.record_outcome(error)
    lease.release()
