"""Execute one run, from deciding whether it is needed to recording its outcome."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone

from recommender.conf import get_config
from recommender.models.runs import Run
from recommender.pipeline import distribution, planning, results, retention, stages
from recommender.pipeline.artifacts import ArtifactStore
from recommender.pipeline.context import RunContext
from recommender.pipeline.leases import Lease, LeaseLostError
from recommender.pipeline.status import describe_error
from recommender.progress import create_progress_bar


def execute_run(lease: Lease, force: bool, send_task: distribution.TaskSender | None) -> Run | None:
    orphan = Run.objects.filter_unfinished().last()
    if orphan and send_task and distribution.is_resumable(orphan.pk):
        distribution.dispatch_run(orphan.pk, lease, send_task)
        return orphan
    with lease.transaction():
        Run.objects.mark_failed("The worker exited before the run finished.")

    started_at, previous = timezone.now(), results.get_published_run()
    has_failed_runs = Run.objects.filter(pk__gt=previous.pk if previous else 0).exists()
    inputs = planning.RunInputs()
    if previous and previous.inputs == inputs.digest and not (force or has_failed_runs):
        return None
    if has_failed_runs:
        retention.prune_unpublished(lease)
    with lease.transaction():
        run = Run.objects.create(started=started_at, stage="plan", inputs=inputs.digest)
    with _record_outcome(run):
        store = ArtifactStore(send_task is not None and inputs.visit_count >= get_config().FAN_OUT_VISITS)
        plan = planning.create_plan(inputs, None if force else previous, store)
        if store.is_shared:
            distribution.create_jobs(run.pk, plan, lease)
        else:
            with create_progress_bar("Mining", total=1) as progress_bar:
                stages.execute_stages(RunContext(run.pk, lease, store, plan, progress_bar))
    # If the broker is down, the run stays open and is resumed later.
    if send_task and store.is_shared:
        distribution.dispatch_run(run.pk, lease, send_task)
    return run


@contextmanager
def _record_outcome(run: Run) -> Iterator[None]:
    try:
        yield
    except LeaseLostError:
        # The new holder finishes or closes the run.
        raise
    except BaseException as error:
        Run.objects.filter(pk=run.pk).mark_failed(describe_error(error))
        raise
    run.refresh_from_db()
