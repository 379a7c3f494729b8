"""Distributed runs, with a list as the queue. test_celery.py has real workers."""

from dataclasses import replace

import pytest

from recommender.models.runs import Job, Run, TaskLease, Trail
from recommender.pipeline import distribution, results, scheduler, stages, status
from tests.pipeline import reference
from tests.pipeline.site import EXAMPLE, add_visits, load_published_rules


@pytest.fixture
def queue(db, configure):
    """The job ids of a run that has just been dispatched."""
    configure(FAN_OUT_VISITS=1)
    add_visits(EXAMPLE)
    job_ids = []
    scheduler.run_mining(send_task=job_ids.append)
    return job_ids


def drain_queue(queue, until_stage=None):
    while queue and not Job.objects.filter(pk=queue[0], stage=until_stage).exists():
        distribution.execute_job(queue.pop(0), queue.append)


def replace_stage(monkeypatch, name, function):
    monkeypatch.setitem(stages.STAGES, name, replace(stages.STAGES[name], execute=function))


def assert_published(visits=EXAMPLE):
    reference.assert_close(load_published_rules(), reference.compute_rules(visits.split())[0])
    assert (status.get_activity().state, Job.objects.count()) == ("idle", 0)
    assert status.get_leases()["mine"].finished


def test_distributed_runs_are_exclusive_and_incremental(queue):
    assert (status.get_activity().state, scheduler.run_mining()) == ("running", None)
    drain_queue(queue)
    add_visits("AE AE")
    scheduler.run_mining(send_task=queue.append)
    drain_queue(queue)
    assert results.get_published_run().counts["visits_read"] == 2
    assert_published(f"{EXAMPLE} AE AE")


@pytest.mark.parametrize("stage_name", stages.STAGES)
def test_concurrent_duplicate_changes_no_result(queue, monkeypatch, stage_name):
    drain_queue(queue, until_stage=stage_name)
    job_id, original = queue[0], stages.STAGES[stage_name].execute

    def execute_with_duplicate(context, block):
        replace_stage(monkeypatch, stage_name, original)
        distribution.execute_job(job_id, queue.append)
        return original(context, block)

    replace_stage(monkeypatch, stage_name, execute_with_duplicate)
    drain_queue(queue)
    distribution.execute_job(job_id, queue.append)
    assert_published()
    counts = results.get_published_run().counts
    assert (counts["visits"], counts["trails"], queue) == (8, Trail.objects.count(), [])


def test_lost_messages_are_sent_again_once_the_lease_expires(queue):
    drain_queue(queue, until_stage="rank")
    distribution.execute_job(queue.pop(), queue.append)
    lost, queue[:] = queue.copy(), []
    TaskLease.objects.update(expires=0)
    assert status.is_mining_due()
    assert not status.is_dead(Run.objects.get())
    scheduler.run_mining(send_task=queue.append)
    assert queue == lost
    drain_queue(queue)
    assert_published()
    assert Run.objects.count() == 1


def test_command_replaces_an_abandoned_run_and_its_tasks_do_nothing(queue):
    TaskLease.objects.update(expires=0)
    run = scheduler.run_mining()
    drain_queue(queue)
    assert results.get_published_run() == run
    assert_published()


def test_plan_in_another_format_is_not_resumed(queue):
    Job.objects.filter(stage="plan").update(number=0, result={"jobs": {}})
    TaskLease.objects.update(expires=0)
    scheduler.run_mining(send_task=queue.append)
    drain_queue(queue)
    assert_published()


def test_failing_block_fails_the_run_at_its_last_attempt(queue, monkeypatch):
    drain_queue(queue, until_stage="rank")
    replace_stage(monkeypatch, "rank", lambda context, block: 1 / 0)
    for _ in range(distribution.MAX_ATTEMPTS):
        assert Run.objects.get().finished is None
        with pytest.raises(ZeroDivisionError):
            distribution.execute_job(queue[0], queue.append)
    drain_queue(queue)
    assert "ZeroDivisionError" in Run.objects.get().error == status.get_leases()["mine"].error
    assert (status.get_activity().state, results.get_published_run()) == ("idle", None)


def test_block_that_keeps_killing_workers_fails_the_run(queue):
    Job.objects.filter(pk=queue[0]).update(attempts=distribution.MAX_ATTEMPTS)
    with pytest.raises(distribution.TooManyAttemptsError):
        drain_queue(queue)
    assert "lost its worker 3 times" in Run.objects.get().error
