"""Pages load, and lists stay personal, when Redis or this app's tables are unavailable."""

import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import pytest
import redis
from django.contrib.auth.models import Group
from django.db import connection

from demo_site import servers
from demo_site.servers import wait_until
from recommender import database
from recommender.capture import backends, background, errors, log
from recommender.capture.backends import redis as redis_backend
from recommender.capture.buffer import WriteBuffer
from recommender.models.state import ErrorCounter
from recommender.serving.loader import loader
from tests.browsers import create_browser_client
from tests.conftest import skip_if_missing
from tests.serving.conftest import collect_paths, flush_buffers, get_letters, publish_letters, wait_for_index


@pytest.fixture(autouse=True)
def _publish(background_threads):
    publish_letters(other_sources=["transaction"])


@pytest.fixture
def start_redis(configure):
    with skip_if_missing(), ExitStack() as stack:

        def start_redis(*arguments, config=""):
            server = servers.Redis()
            (config_file := server.directory / "redis.conf").write_text(config)
            server.command = [server.command[0], str(config_file), *server.command[1:], *map(str, arguments)]
            stack.enter_context(server)
            server.client = stack.enter_context(redis.Redis.from_url(server.url))
            return server

        yield start_redis
        configure(REDIS_URL=None)


def browse_pages():
    client = create_browser_client()
    return [get_letters(client.get(path)) for path in ("/A/", "/B/")]


@contextmanager
def break_redis(failure, server):
    if failure == "stopped":
        server.stop()
        yield
        server.start()
    elif failure == "frozen":
        server.process.send_signal(signal.SIGSTOP)
        yield
        server.process.send_signal(signal.SIGCONT)
    else:
        server.client.config_set("maxmemory", 1)
        yield
        server.client.config_set("maxmemory", 0)


@pytest.mark.parametrize("failure", ["stopped", "frozen", "full"])
def test_redis_failure_loses_neither_personal_lists_nor_page_views(
    start_redis, configure, failure, monkeypatch, caplog
):
    monkeypatch.setattr(redis_backend, "TIMEOUT", 0.3)
    configure(REDIS_URL=(server := start_redis()).url)
    with break_redis(failure, server):
        assert [browse_pages() for _ in range(3)] == [["BC", "DE"]] * 3
        # Stored during the outage, so a process that exits now loses nothing.
        wait_until(lambda: flush_buffers() or backends.list_backends()[-2].count_visits() == 3)
    assert collect_paths() == [["/A/", "/B/"]] * 3
    errors.store_error_counts()
    assert ErrorCounter.objects.get(kind="redis").count > 0
    assert sum("(redis)" in record.message for record in caplog.records) == 1


def test_visit_that_spans_a_redis_failure_is_stored_whole(start_redis, configure, monkeypatch):
    monkeypatch.setattr(redis_backend, "RETRY_INTERVAL", 0)
    configure(REDIS_URL=(server := start_redis()).url)
    for path, max_memory in ("/A/", 0), ("/B/", 1), ("/C/", 0):
        server.client.config_set("maxmemory", max_memory)
        backends.write_events([("a", log.Event(time.time(), 1800, log.VIEW, "", path))])
    assert collect_paths() == [["/A/", "/B/", "/C/"]]


def test_full_redis_can_be_emptied(start_redis, configure):
    configure(REDIS_URL=(server := start_redis()).url)
    for max_memory in 0, 1:
        server.client.config_set("maxmemory", max_memory)
        browse_pages()
        flush_buffers()
    assert collect_paths() == [["/A/", "/B/"]] * 2
    assert server.client.keys() == []


def test_tls_connection_recovers_after_it_is_dropped(start_redis, configure, tmp_path):
    certificate, key, port = tmp_path / "certificate", tmp_path / "key", servers.find_free_port()
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost"
    subprocess.run(
        ["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    server = start_redis(
        "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"
    )
    configure(REDIS_URL=f"rediss://127.0.0.1:{port}?ssl_cert_reqs=none")
    for visit_count in 1, 2, 3:
        browse_pages()
        wait_until(lambda: flush_buffers() or backends.get_backend().count_visits() == visit_count)  # noqa: B023
        server.client.client_kill_filter(_type="normal")
    assert collect_paths() == [["/A/", "/B/"]] * 3


def test_sentinel_url(start_redis, configure):
    primary = start_redis()
    sentinel = start_redis("--sentinel", config=f"sentinel monitor site 127.0.0.1 {primary.port} 1")
    configure(REDIS_URL=f"redis+sentinel://127.0.0.1:{sentinel.port},127.0.0.1:{sentinel.port}/site/2")
    browse_pages()
    flush_buffers()
    assert "db2" in primary.client.info("keyspace")
    assert collect_paths() == [["/A/", "/B/"]]


def test_cluster_url(start_redis, configure):
    node = start_redis(
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        servers.find_free_port(),
        "--cluster-announce-ip",
        "127.0.0.1",
    )
    node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: node.client.cluster("info")["cluster_state"] == "ok")
    configure(REDIS_URL=f"redis+cluster://127.0.0.1:{node.port}")
    browse_pages()
    assert collect_paths() == [["/A/", "/B/"]]


@contextmanager
def hide_tables(*names):
    def rename_tables(old_prefix, new_prefix):
        with database.atomic(), connection.cursor() as cursor:
            for name in names:
                cursor.execute(f"ALTER TABLE {old_prefix}{name} RENAME TO {new_prefix}{name}")

    rename_tables("recommender_", "hidden_")
    try:
        yield
    finally:
        rename_tables("hidden_", "recommender_")


def test_missing_tables_break_neither_the_page_nor_its_transaction():
    with hide_tables("state", "page", "livevisit", "errorcounter"):
        response = create_browser_client().get("/transaction/")
        assert (response.status_code, get_letters(response), Group.objects.count()) == (200, "", 1)
    wait_until(lambda: browse_pages() == ["BC", "DE"])
    assert "database" in errors.summaries


def test_lists_stay_personal_while_tables_are_locked(monkeypatch):
    wait_for_index()
    with database.atomic():
        if connection.vendor == "postgresql":
            connection.cursor().execute(
                "LOCK TABLE recommender_state, recommender_page, recommender_livevisit"
            )
        monkeypatch.setattr("recommender.capture.visitor.DATABASE_TIMEOUT", 0.05)
        # As if the last poll were long ago.
        loader.invalidate()
        assert browse_pages() == ["BC", "DE"]
    assert collect_paths() == [["/A/", "/B/"]]


def test_connection_closed_by_the_server_loses_no_page_view():
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has no server")
    browse_pages()
    flush_buffers()
    [(pid,)] = backends.event_buffer._worker.call(
        lambda: database.fetch_rows("SELECT pg_backend_pid()", []), 20
    )
    database.fetch_rows("SELECT pg_terminate_backend(%s, 5000)", [pid])
    browse_pages()
    flush_buffers()
    assert collect_paths() == [["/A/", "/B/"]] * 2


def test_full_buffer_drops_and_counts_new_items(monkeypatch):
    monkeypatch.setattr(WriteBuffer, "instances", [])
    written = []
    buffer = WriteBuffer(written.extend, interval=0.01, max_size=3)
    with monkeypatch.context() as patch:
        patch.setattr(buffer._worker, "activate", lambda: None)
        for number in range(5):
            buffer.add(number)
    buffer._worker.activate()
    assert wait_until(lambda: written) == [0, 1, 2]
    assert errors.summaries["lost"].count == 2


def test_item_that_cannot_be_written_does_not_block_the_others():
    for path in "/A/", "/\ud800/", "/B/":
        backends.event_buffer.add(("visit", log.Event(time.time(), 1800, log.VIEW, "", path)))
    assert collect_paths() == [["/A/", "/B/"]]
    assert errors.summaries["lost"].count == 1


def test_job_is_not_run_after_its_caller_has_timed_out():
    worker, started, released, results = background.Worker(lambda: None, 0.01), Event(), Event(), []
    blocking_thread = Thread(target=worker.call, args=[lambda: (started.set(), released.wait(20)), 20])
    blocking_thread.start()
    assert started.wait(20)
    # As if the slow job had just begun.
    worker._busy_since = None
    with pytest.raises(TimeoutError):
        worker.call(lambda: results.append("expired"), 0.01)
    released.set()
    blocking_thread.join()
    worker.call(lambda: results.append("awaited"), 20)
    assert results == ["awaited"]
