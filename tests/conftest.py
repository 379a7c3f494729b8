import os
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
import redis
from django.conf import settings as django_settings
from django.db import connections

from demo_site import servers
from recommender.capture import errors
from recommender.serving.loader import loader

ROOT = Path(__file__).parent.parent


@contextmanager
def skip_if_missing():
    """Skip the test on MissingProgramError. In CI, fail it instead."""
    try:
        yield
    except servers.MissingProgramError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def postgres():
    with skip_if_missing(), servers.Postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request, tmp_path_factory):
    database = django_settings.DATABASES["default"]
    if "postgresql" in database["ENGINE"]:
        database.update(request.getfixturevalue("postgres").settings)
    else:
        database["TEST"]["NAME"] = str(tmp_path_factory.mktemp("db") / "test.sqlite3")


@pytest.fixture
def fresh_database(postgres):
    """The DATABASES entry of a new, empty PostgreSQL database, for a project in another process."""
    name = f"site_{uuid.uuid4().hex}"
    address = ["-h", "127.0.0.1", "-p", str(postgres.port), "-U", "postgres"]
    subprocess.run([servers.find_program("createdb", "postgresql"), *address, name], check=True)
    return postgres.settings | {"NAME": name}


@pytest.fixture(scope="session")
def redis_server():
    with skip_if_missing(), servers.Redis() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """An empty Redis; add /0, /1 and so on for its databases."""
    with redis.Redis.from_url(redis_server.url) as client:
        client.flushall()
    return redis_server.url


@pytest.fixture
def configure(settings):
    """Return a function that sets RECOMMENDER keys for one test."""

    def configure(**keys):
        settings.RECOMMENDER = getattr(settings, "RECOMMENDER", {}) | keys

    return configure


@pytest.fixture(autouse=True)
def _clear_cached_lists():
    loader.reset()


@pytest.fixture
def chromium():
    """A Playwright browser. Playwright runs an event loop in this thread, which the ORM would refuse."""
    from playwright.sync_api import sync_playwright

    with skip_if_missing():
        program = servers.find_program("chromium", "chromium")
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        patch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield browser
        browser.close()
        # Inside that loop, Django gives this thread a second set of connections.
        connections.close_all()


def run_python(*arguments, **options):
    """Run `sys.executable` with `arguments` and return its stdout."""
    process = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(autouse=True)
def _clear_error_counts():
    """Unflushed error counts would otherwise be stored during a later test."""
    errors.summaries.clear()
