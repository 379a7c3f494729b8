"""Real servers under a bounded load on loopback, while each failure is injected in turn."""

import http.client
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import pytest
import redis
from django.db.backends.postgresql.base import Database

from demo_site import servers
from recommender.serving.loader import MAX_AGE
from tests.browsers import AGENT
from tests.drills.conftest import SERVER_COMMANDS

pytestmark = pytest.mark.drill

CLIENT_COUNT, VISIT_COUNT, VISIT_LENGTH = 4, 40, 5
MAX_SECONDS = 1.5
"""Far above a page view's time on a loaded machine, and below every timeout of a blocked one."""


class Result(NamedTuple):
    status: int
    seconds: float
    # It has links, and none is read or repeats the previous list.
    is_personal: bool


def send_visit(port, seed):
    headers, results, excluded = {"User-Agent": AGENT}, [], set()
    paths = [f"/page/{number}/" for number in random.Random(seed).sample(range(40), VISIT_LENGTH)]
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        for index, path in enumerate(paths):
            start_time = time.perf_counter()
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            links = {part.partition('"')[0] for part in response.read().decode().split('<a href="')[1:]}
            is_personal = bool(links) and links.isdisjoint([*excluded, *paths[:index]])
            results.append(Result(response.status, time.perf_counter() - start_time, is_personal))
            excluded = links
            headers["Cookie"] = response.getheader("Set-Cookie", "").partition(";")[0]
    return results


@contextmanager
def stop_server(server):
    server.stop()
    yield
    server.start()


@contextmanager
def freeze_server(server):
    pid = server.process.pid
    pids = [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]

    def send_signal(number):
        for each in pids:
            with suppress(ProcessLookupError):
                os.kill(each, number)

    send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(signal.SIGCONT)


@contextmanager
def fill_redis(server):
    with redis.Redis.from_url(server.url) as client:
        client.config_set("maxmemory", 1)
        yield
        client.config_set("maxmemory", 0)


def connect_postgres(server):
    return closing(Database.connect(host="127.0.0.1", port=server.port, user="postgres"))


@contextmanager
def lock_tables(server):
    with connect_postgres(server) as connection:
        connection.cursor().execute("LOCK recommender_state, recommender_livevisit, recommender_page")
        yield


@pytest.mark.parametrize("backend", ["redis", "database"])
@pytest.mark.parametrize("server_name", SERVER_COMMANDS)
def test_lists_stay_personal_and_every_page_view_is_stored(deployment, server_name, backend):
    postgres = deployment.stack.enter_context(servers.Postgres("fsync=off"))
    redis_server = deployment.stack.enter_context(servers.Redis())
    deployment.configure(postgres.settings, redis_server.url if backend == "redis" else None)
    deployment.run_command("migrate")
    web_server, sent = deployment.start_server(server_name), []

    def send_load():
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            results = [
                result
                for visit in pool.map(partial(send_visit, web_server.port), range(VISIT_COUNT))
                for result in visit
            ]
        sent.extend(results)
        assert {result.status for result in results} == {200}
        return results

    def count_stored_views():
        with connect_postgres(postgres) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT coalesce(sum(length(pages)), 0) / 4 FROM recommender_visit")
            return cursor.fetchone()[0]

    def verify_results(label, results):
        seconds = sorted(result.seconds for result in results)
        personal_count = sum(result.is_personal for result in results)
        figures = f"{personal_count}/{len(results)} | {1e3 * median(seconds):.1f} | {1e3 * seconds[-1]:.0f}"
        print(f"| {server_name} | {backend} | {label} | {figures} |")
        assert personal_count == len(results)
        assert seconds[-1] < MAX_SECONDS

    send_load()
    worker = deployment.start_worker()
    servers.wait_until(lambda: time.sleep(1) or all(result.is_personal for result in send_load()))
    servers.wait_until(lambda: count_stored_views() == len(sent))
    worker.stop()
    print("\n| Server | Live visits | Failure | Personal lists | Median ms | Slowest ms |")
    verify_results("none", send_load())

    failures = {
        "database down": stop_server(postgres),
        "tables locked": lock_tables(postgres),
        "database frozen": freeze_server(postgres),
    }
    if backend == "redis":
        failures |= {"Redis frozen": freeze_server(redis_server), "Redis full": fill_redis(redis_server)}
    for label, failure in failures.items():
        with failure:
            results = send_load()
            # Long enough for every process to poll, and under one failure for its snapshot to expire.
            time.sleep(MAX_AGE + 1 if label == "database frozen" else 2.5)
            verify_results(label, results + send_load())

    # The last page views are still in the buffers at the signal.
    send_load()
    web_server.stop()
    deployment.start_worker()
    with suppress(TimeoutError):
        servers.wait_until(lambda: time.sleep(0.5) or count_stored_views() >= len(sent), 40)
    assert count_stored_views() == len(sent)
