"""Killed, stalled and concurrent workers, and the mining schedule."""

import itertools
import os
import signal
import time
from dataclasses import replace

import pytest
from django.db import connection

from demo_site.servers import wait_until
from recommender.models.runs import RecommendationList, Run, TaskLease
from recommender.models.visits import Visit
from recommender.pipeline import leases, manual_runs, results, retention, scheduler, stages, status
from tests.pipeline import reference
from tests.pipeline.site import (
    EXAMPLE,
    add_visits,
    get_or_create_page,
    load_published_rules,
    load_published_trails,
)


def mine_until_killed(kill_point):
    """Mine in a child process that is killed after a stage or before its nth write. False if it finished."""
    connection.close()
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, -signal.SIGKILL)
        return bool(code)
    writes, code, original = itertools.count(), 1, stages.STAGES.get(kill_point)

    def execute(run, sql, *arguments):
        if not sql.startswith(("SELECT", "BEGIN", "SAVEPOINT", "RELEASE")) and next(writes) == kill_point:
            os.kill(os.getpid(), signal.SIGKILL)
        return run(sql, *arguments)

    try:
        leases.compute_expiry = time.time
        if original:
            stages.STAGES[kill_point] = replace(
                original,
                execute=lambda *block: (original.execute(*block), os.kill(os.getpid(), signal.SIGKILL)),
            )
        with connection.execute_wrapper(execute):
            scheduler.run_mining()
        code = 0
    finally:
        os._exit(code)


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.drill)])
def test_kill_at_any_write_loses_and_duplicates_nothing(transactional_db, configure, monkeypatch, stride):
    configure(WINDOW_DAYS=2, TRAIL_MAX_LINKS=3)
    monkeypatch.setattr(retention, "GRACE_SECONDS", 0)
    days, interrupted_stages = [["AB", "AB", "BC", "BC"]], set()
    add_visits(days[0], 0)
    scheduler.run_mining()
    for kill_point in itertools.chain(stages.STAGES, itertools.count(0, stride)):
        before = (load_published_rules(), load_published_trails())
        days.append(["ABC", "CBD", "BD"] + ["DAB"] * (len(days) % 3))
        add_visits(days[-1], len(days))
        if not mine_until_killed(kill_point):
            break
        after_kill = (load_published_rules(), load_published_trails())
        interrupted_stages.update(run.stage for run in Run.objects.all() if status.is_dead(run))
        scheduler.run_mining()
        visits = days[-2] + days[-1]
        reference.assert_close(load_published_rules(), reference.compute_rules(visits)[0])
        reference.assert_close(
            load_published_trails(), reference.compute_trails(reference.count_steps(visits), max_links=3)
        )
        assert after_kill in (before, (load_published_rules(), load_published_trails()))
        assert (Visit.objects.count(), get_or_create_page("B").visits) == (len(visits), len(visits))
        assert not Run.objects.filter(finished=None)
    assert interrupted_stages >= stages.STAGES.keys()


def test_lease_is_renewed_while_held_and_expires_otherwise(transactional_db, monkeypatch):
    monkeypatch.setattr(leases, "TIMEOUT_SECONDS", 0.8)
    with leases.acquire_lease("mine"):
        first = status.get_leases()["mine"].expires
        wait_until(lambda: status.get_leases()["mine"].expires > first)
        assert (scheduler.run_mining(), status.get_activity().state) == (None, "running")
    TaskLease.objects.update(holder="dead", expires=leases.compute_expiry())
    assert scheduler.run_mining() is None
    assert scheduler.run_mining(wait=True) == results.get_published_run()


@pytest.mark.parametrize("stage", ["prepare", "rank", "publish"])
def test_a_run_that_lost_its_lease_publishes_nothing(db, monkeypatch, stage):
    add_visits(EXAMPLE)
    original, replacement_runs = stages.STAGES[stage], []

    def stall_until_replaced(context, block):
        monkeypatch.setitem(stages.STAGES, stage, original)
        TaskLease.objects.update(expires=0)
        add_visits("AE AE")
        replacement_runs.append(scheduler.run_mining())
        return original.execute(context, block)

    monkeypatch.setitem(stages.STAGES, stage, replace(original, execute=stall_until_replaced))
    with pytest.raises(leases.LeaseLostError):
        scheduler.run_mining()
    assert [results.get_published_run()] == replacement_runs
    assert set(RecommendationList.objects.values_list("first_generation", flat=True)) == {
        replacement_runs[0].pk
    }
    reference.assert_close(load_published_rules(), reference.compute_rules([*EXAMPLE.split(), "AE", "AE"])[0])
    assert not status.get_leases()["mine"].error


def test_mining_schedule(db, monkeypatch):
    now = time.time()

    def is_due_after(seconds):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now + seconds)
            return status.is_mining_due()

    assert is_due_after(0)
    scheduler.run_mining()
    assert is_due_after(300), "a new install does not wait an hour for its first rules"
    add_visits(EXAMPLE)
    monkeypatch.setattr(status, "SMALL_SITE_VISITS", 8)
    run = scheduler.run_mining()
    assert (is_due_after(3000), is_due_after(3600)) == (False, True)
    Run.objects.create(started=run.started)
    assert is_due_after(0), "a dead worker's run is repeated"
    Run.objects.create(started=run.started)
    assert not is_due_after(0), "consecutive failures back off"


def test_mine_now_needs_no_celery(transactional_db, configure):
    configure(TRUSTED=[".*"])
    add_visits(EXAMPLE)
    manual_runs.request_run()
    assert status.get_activity().state != "idle" or results.get_published_run()
    wait_until(lambda: results.get_published_run() and status.get_activity().state == "idle")
    assert load_published_rules()


def test_run_request_interrupts_the_wait_between_cycles(db, monkeypatch):
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0.01)
    manual_runs.request_run()
    assert status.get_activity().state == "queued"
    scheduler.wait_for_next_cycle(time.monotonic() + 3600)
    scheduler.run_mining()
    assert status.get_activity().state == "idle"
