"""Real workers, beat, Redis and PostgreSQL."""

import json
import os
import random
import re
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack

import pytest
import redis
from celery import Celery
from django.db import connection

from demo_site.servers import Server, find_free_port, wait_until
from recommender import tasks
from recommender.models.runs import RecommendationList, Run
from recommender.models.visits import Visit
from recommender.pipeline import results, scheduler, status
from tests import browsers
from tests.conftest import ROOT
from tests.pipeline.site import add_visits, get_letters_by_id, load_published_rules, load_published_trails

CELERY = ["celery", "-A", "tests.pipeline.project.celery"]
WORKER = [*CELERY, "worker", "--without-mingle", "--without-gossip", "--loglevel=info"]


@pytest.fixture
def start_process(transactional_db, redis_url):
    """Starts `python -m ...` in a project on this test's database."""
    database = {key: connection.settings_dict[key] for key in ("ENGINE", "NAME", "HOST", "PORT", "USER")}
    with ExitStack() as stack:

        def start_process(command, port=None, **settings):
            settings |= {"DATABASES": {"default": database}, "CELERY_BROKER_URL": f"{redis_url}/0"}
            environment = os.environ | {
                "DJANGO_SETTINGS_MODULE": "tests.pipeline.project.settings",
                "PROJECT_SETTINGS": json.dumps(settings),
            }
            server = stack.enter_context(
                Server([sys.executable, "-m", *command], port, env=environment, cwd=ROOT)
            )
            stack.callback(lambda: print(server.log_path.read_text()[-3000:]))
            return server

        yield start_process


def test_visits_over_http_become_links_by_a_worker_and_beat(start_process, redis_url, tmp_path):
    port = find_free_port()
    keys = {
        "PROBE_PUBLIC_URLS": False,
        "REDIS_URL": f"{redis_url}/1",
        "VISIT_TIMEOUT": 2,
        "COLLECT_EVERY": 1,
        "COUNT": 2,
    }
    start_process([*WORKER, "--concurrency=1"], RECOMMENDER=keys)
    start_process([*CELERY, "beat", f"--schedule={tmp_path}/beat"], RECOMMENDER=keys)
    web = ["gunicorn", f"--bind=127.0.0.1:{port}", "django.core.wsgi:get_wsgi_application()"]
    start_process(web, port, RECOMMENDER=keys)

    def browse_pages(pages):
        browser = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        browser.addheaders = [("User-Agent", browsers.AGENT)]
        bodies = [browser.open(f"http://127.0.0.1:{port}/{page}/").read().decode() for page in pages]
        return [re.findall(r'<a [^>]*href="([^"]*)"', body) for body in bodies]

    browse_pages("A")
    for pages in ["ABC"] * 6 + ["BDE"] * 3 + ["FG"] * 12:
        browse_pages(pages)
    # MINE_EVERY is an hour, which a new install does not wait for.
    wait_until(lambda: (run := results.get_published_run()) and run.counts["visits"] == 21)
    assert Visit.objects.count() == 21
    assert load_published_rules()["A", "B"][0] == 1
    # The web process may serve an earlier run, of only some of the visits, until its index is updated.
    first, second = wait_until(
        lambda: time.sleep(0.5) or ((lists := browse_pages("AB"))[1][:1] == ["/D/"] and lists)
    )
    # C follows B most often, but was on the page before.
    assert first == ["/B/", "/C/"]
    assert (second[0], len(second), {*second} & {"/A/", *first}) == ("/D/", 2, set())
    assert not any(lease.error for lease in status.get_leases().values())


def load_published_results():
    generation, pages = results.get_published_run().pk, list(get_letters_by_id())
    lists = {
        kind: RecommendationList.objects.load_lists(generation, kind, pages)
        for kind in RecommendationList.Kind.values
    }
    return lists, load_published_trails(), results.get_published_run().counts | {"lists_written": None}


@pytest.mark.parametrize("pool", ["prefork", pytest.param("solo", marks=pytest.mark.drill)])
def test_failure_or_killed_worker_costs_only_its_block(start_process, redis_url, tmp_path, pool):
    """Celery requeues the task of a killed child process. The solo pool loses the whole worker instead."""
    rng = random.Random(0)
    for day in range(8):
        add_visits([rng.sample("ABCDEFGHIJKLMNOPQRSTUVWX", 3) for _ in range(40)], day)
    settings = {"JOB_LOG": str(tmp_path / "jobs.log"), "RECOMMENDER": {"FAN_OUT_VISITS": 100}}
    command = [
        *WORKER,
        f"--pool={pool}",
        "--concurrency=1",
        "--include=tests.pipeline.project.fault_injection",
    ]
    workers = [start_process([*command, f"--hostname={name}"], **settings) for name in ("one", "two")]
    wait_until(lambda: all("ready." in worker.log_path.read_text() for worker in workers))
    with Celery(broker=f"{redis_url}/0", set_as_current=False) as app:
        app.send_task("recommender.tasks.mine")
        if pool == "solo":
            wait_until(lambda: any(worker.process.poll() for worker in workers))
            wait_until(lambda: status.get_activity().state == "idle")
            # What beat sends each minute.
            app.send_task("recommender.tasks.mine", kwargs={"scheduled": True})
        wait_until(lambda: results.get_published_run() and status.get_activity().state == "idle")

    log_entries = [line.split() for line in (tmp_path / "jobs.log").read_text().splitlines()]
    execution_counts = Counter((stage, number) for stage, number, _ in log_entries)
    assert [(stage, times) for (stage, _), times in execution_counts.items() if times > 1] == [
        ("count", 2),
        ("rank", 2),
    ]
    assert Counter(stage for stage, _ in execution_counts) == {
        "count": 8,
        "prepare": 1,
        "traffic": 1,
        "strategies": 1,
        "transitive": 8,
        "rank": 8,
        "publish": 1,
    }
    assert len({hostname for *_, hostname in log_entries}) == 2
    assert (Run.objects.count(), RecommendationList.objects.values("page", "kind").distinct().count()) == (
        1,
        RecommendationList.objects.count(),
    )
    shared = load_published_results()
    RecommendationList.objects.all().delete()
    scheduler.run_mining(force=True)
    assert shared == load_published_results()


@pytest.mark.django_db(transaction=True)
def test_a_week_without_a_worker_leaves_few_messages(redis_url, monkeypatch):
    started = time.time()
    with (
        Celery(broker=f"{redis_url}/0", set_as_current=False) as app,
        redis.Redis.from_url(redis_url) as broker,
    ):
        tasks.register_periodic_tasks(app)
        entry = app.conf.beat_schedule["recommender.tasks.collect"]

        def simulate_beat(minutes):
            for minute in minutes:
                with monkeypatch.context() as patch:
                    patch.setattr(time, "time", lambda minute=minute: started + 60 * minute)
                    app.tasks[entry["task"]].apply_async(entry["args"], entry["kwargs"], **entry["options"])
            return broker.llen("celery")

        monkeypatch.setattr(tasks, "close_old_connections", lambda: None)
        assert simulate_beat(range(3)) == 3
        assert simulate_beat(range(3, 7 * 24 * 60, 20)) < 7 * 24 + 20
        broker.delete("celery")
        monkeypatch.setattr(status, "get_celery_heartbeat", lambda: time.time() - 60)
        assert simulate_beat(range(20_000, 20_005)) == 5


@pytest.mark.parametrize(
    "host",
    [
        "import recommender.tasks; app = Celery()",
        "app = Celery(); app.autodiscover_tasks(['recommender'], force=True); app.finalize()",
    ],
)
def test_beat_has_the_schedule_when_the_host_imports_the_tasks_early(host):
    script = f"""
import django
from celery import Celery
django.setup()
{host}
app.conf.beat_schedule = {{"own": {{"task": "own", "schedule": 60}}}}
app.Beat(redirect_stdouts=False).init_loader()
print(*sorted(app.conf.beat_schedule))
"""
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "tests.pipeline.project.settings"}
    environment["PROJECT_SETTINGS"] = json.dumps({"CELERY_BROKER_URL": "memory://"})
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=ROOT, text=True)
    assert output.split() == ["own", "recommender.tasks.collect", "recommender.tasks.mine"]
