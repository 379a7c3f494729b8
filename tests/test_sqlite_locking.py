"""This app's writes to SQLite, beside a host that uses the same file."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from contextvars import copy_context

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group
from django.core.signals import request_started
from django.db import connections, transaction
from django.db.backends.sqlite3.base import DatabaseWrapper

from demo_site.servers import wait_until
from recommender import database, sqlite_locking
from recommender.health.worker import check_worker
from recommender.pipeline import status


@pytest.fixture(params=["DELETE", "WAL"])
def submit_job(request, tmp_path, django_db_blocker):
    """Return a function that runs a job in a new thread, on that thread's own connection."""
    path = tmp_path / "site.sqlite3"
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            f"PRAGMA journal_mode = {request.param}; CREATE TABLE host (n); CREATE TABLE app (n);"
            "CREATE TABLE auth_group (id INTEGER PRIMARY KEY, name);"
            "INSERT INTO auth_group (name) VALUES ('a'), ('b'), ('c')"
        )
    options = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path)}
    database_settings = connections.configure_settings({"default": options})["default"]

    def run_job(job):
        connections["default"] = connection = DatabaseWrapper(database_settings, "default")
        with closing(connection):
            return copy_context().run(job, connection)

    with django_db_blocker.unblock(), ThreadPoolExecutor(10) as pool:
        yield lambda job: pool.submit(run_job, job)


def execute_sql(connection, sql):
    with connection.cursor() as cursor:
        return cursor.execute(sql).fetchall()


def write_app_row(connection):
    with database.atomic():
        execute_sql(connection, "INSERT INTO app VALUES (1)")


def test_read_only_transactions_run_concurrently(submit_job):
    barrier = threading.Barrier(8, timeout=20)

    def read_in_transaction(connection):
        with transaction.atomic():
            rows = execute_sql(connection, "SELECT count(*) FROM host")
            barrier.wait()
        return rows

    assert [future.result() for future in [submit_job(read_in_transaction) for _ in range(8)]] == [[(0,)]] * 8


def test_write_waits_for_a_transaction_that_reads_and_then_writes(submit_job):
    def read_then_write(connection):
        with transaction.atomic():
            execute_sql(connection, "SELECT * FROM host")
            future = submit_job(write_app_row)
            with pytest.raises(TimeoutError):
                future.result(0.2)
            execute_sql(connection, "INSERT INTO host VALUES (1)")
        future.result()
        return execute_sql(connection, "SELECT * FROM host, app")

    assert submit_job(read_then_write).result() == [(1, 1)]


def test_starved_writer_is_reported_and_delays_no_transaction(submit_job, monkeypatch):
    monkeypatch.setattr(sqlite_locking, "STARVATION_TIMEOUT", 0.05)
    # A transaction that had to wait for the writer would deadlock with the open one.
    monkeypatch.setattr(sqlite_locking, "SHARED_LOCK_TIMEOUT", 60)

    def read_then_write(connection):
        with transaction.atomic():
            assert not Group.objects.filter(name="new").exists()
            Group.objects.create(name="new")

    def keep_transaction_open(connection):
        with transaction.atomic():
            assert not status.is_worker_starved()
            writer = submit_job(write_app_row)
            wait_until(status.is_worker_starved)
            submit_job(read_then_write).result(20)
            [finding] = check_worker({})
            assert (finding.level, writer.done()) == ("warning", False)
            assert "waiting to write" in finding.message
        writer.result()
        return status.is_worker_starved(), execute_sql(connection, "SELECT * FROM app")

    assert submit_job(keep_transaction_open).result() == (False, [(1,)])


@pytest.mark.parametrize("send_signal", [request_started.send, async_to_sync(request_started.asend)])
def test_write_in_a_request_is_not_starved(submit_job, monkeypatch, send_signal):
    monkeypatch.setattr(sqlite_locking, "REQUEST_TIMEOUT", 0.05)

    def handle_request(connection):
        send_signal(None)
        write_app_row(connection)

    def keep_transaction_open(connection):
        with transaction.atomic():
            submit_job(handle_request).result(20)
        return execute_sql(connection, "SELECT * FROM app")

    assert submit_job(keep_transaction_open).result() == [(1,)]


def test_write_waits_for_an_iterator_whose_loop_writes(submit_job):
    def write_in_loop(connection):
        writers = []
        for group in Group.objects.iterator(chunk_size=1):
            writers.append(submit_job(write_app_row))
            assert not wait(writers, 0.05).done
            group.save()
            # As `recommender.withdraw` does.
            write_app_row(connection)
        wait(writers)
        return execute_sql(connection, "SELECT count(*) FROM app")

    assert submit_job(write_in_loop).result() == [(6,)]


def test_abandoned_iterator_releases_its_lock(submit_job):
    def abandon_iterator(connection):
        next(Group.objects.iterator(chunk_size=1))
        submit_job(write_app_row).result(20)
        return execute_sql(connection, "SELECT * FROM app")

    assert submit_job(abandon_iterator).result() == [(1,)]


def test_loop_over_its_last_chunk_delays_no_write(submit_job):
    def wait_in_loop(connection):
        return [submit_job(write_app_row).result(20) for _ in Group.objects.iterator(chunk_size=4)]

    assert len(submit_job(wait_in_loop).result()) == 3


def test_crawled_view_that_writes_while_iterating_does_not_wait_for_itself(submit_job):
    def write_in_loop(connection):
        for _ in Group.objects.iterator(chunk_size=1):
            with sqlite_locking.write_exclusively(connection):
                execute_sql(connection, "INSERT INTO app VALUES (1)")
        return execute_sql(connection, "SELECT count(*) FROM app")

    assert submit_job(write_in_loop).result(20) == [(3,)]


def test_connection_is_unchanged_and_commit_callbacks_may_write(submit_job):
    def write_twice(connection):
        with sqlite_locking.write_exclusively(connection):
            connection.on_commit(lambda: write_app_row(connection))
        return connection.transaction_mode, *map(
            execute_sql, [connection] * 2, ["PRAGMA busy_timeout", "SELECT * FROM app"]
        )

    assert submit_job(write_twice).result() == (None, [(5000,)], [(1,)])
