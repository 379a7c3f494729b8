"""One contract for every live backend."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from django.db import connection, connections

from recommender.capture import backends, log
from recommender.capture.backends import get_backend
from recommender.capture.collector import collect_visits
from recommender.models.visits import Visit
from tests.serving.conftest import collect_paths, finish_visits


@pytest.fixture(autouse=True, params=["table", "file", "redis", "redis-decoded"])
def _select_backend(request, transactional_db, configure):
    if request.param == "file":
        if connection.vendor != "sqlite":
            pytest.skip("Only SQLite has a separate file")
        request.getfixturevalue("background_threads")
    elif request.param != "table":
        options = "/0?decode_responses=True" if request.param == "redis-decoded" else ""
        configure(REDIS_URL=request.getfixturevalue("redis_url") + options)


def write_views(visit_id, *paths):
    for path in paths:
        backends.write_events([(visit_id, log.Event(time.time(), 1800, log.VIEW, "", path))])


def test_log_is_claimed_only_when_idle():
    backend = get_backend()
    write_views("a", "/A/", "/B/")
    assert backend.count_visits() == 1
    assert backend.get_oldest_time() == pytest.approx(time.time(), abs=30)
    assert backend.claim_batch(time.time() - 60, 10) is None
    [text] = backend.claim_batch(time.time(), 10).logs
    assert [event.path for event in log.parse_log(text)[0]] == ["/A/", "/B/"]
    assert (backend.count_visits(), backend.get_oldest_time()) == (0, None)


@pytest.mark.parametrize("paths", [["/B/"], ["/B/", "/C/"]])
def test_late_event_does_not_make_an_active_log_idle(paths):
    write_views("a", *paths)
    backends.write_events([("a", log.Event(time.time() - 600, 1800, log.VIEW, "", "/A/"))])
    assert get_backend().claim_batch(time.time() - 60, 10) is None


def test_batch_is_returned_until_released():
    backend = get_backend()
    for visit_id in "abc":
        write_views(visit_id, "/A/", "/B/")
    first = backend.claim_batch(time.time(), 2)
    backend.release_batch("0" * 32)
    assert backend.claim_batch(time.time(), 2) == first
    backend.release_batch(first.name)
    assert (len(first.logs), len(backend.claim_batch(time.time(), 2).logs)) == (2, 1)


def test_concurrent_appends_lose_no_view():
    def write_tab(name):
        write_views("a", *(f"/{name}/{step}/" for step in range(7)))
        connections.close_all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_tab, "wxyz"))
    assert sorted(collect_paths()[0]) == [f"/{name}/{step}/" for name in "wxyz" for step in range(7)]


@pytest.mark.parametrize("crash_point", ["aggregate", "release"])
def test_collector_crash_loses_and_duplicates_nothing(monkeypatch, crash_point):
    def raise_system_exit(*arguments):
        raise SystemExit

    write_views("a", "/A/", "/B/")
    future_time = time.time() + 2000
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: future_time)
        if crash_point == "release":
            patch.setattr(type(get_backend()), "release_batch", raise_system_exit)
        with pytest.raises(SystemExit):
            collect_visits(raise_system_exit if crash_point == "aggregate" else list)
    assert Visit.objects.count() == (crash_point == "release")
    assert len(finish_visits()) == (crash_point == "aggregate")
    assert Visit.objects.count() == 1
    assert get_backend().claim_batch(future_time, 10) is None


def test_one_page_visits_and_longer_ones_are_bounded_separately(configure):
    configure(MAX_LIVE_VISITS=3)
    for number in range(10, 16):
        write_views(str(number), "/A/", f"/{number}/")
    for number in range(8):
        write_views(f"flood{number}", "/A/")
    assert collect_paths() == [["/A/"]] * 3 + [["/A/", f"/{number}/"] for number in range(13, 16)]


def test_redis_keys_expire_and_clear_deletes_everything(redis_url, settings):
    backend = get_backend()
    write_views("a", "/A/", "/B/")
    backend.claim_batch(time.time(), 1)
    write_views("b", "/A/")
    write_views("c", "/A/", "/B/")
    with redis.Redis.from_url(redis_url) as client:
        ttls = list(map(client.ttl, client.keys()))
        assert [ttl > 0 for ttl in ttls] == [True] * (5 if "REDIS_URL" in settings.RECOMMENDER else 0)
        backend.clear()
        assert (client.keys(), backend.count_visits(), backend.claim_batch(time.time(), 1)) == ([], 0, None)
