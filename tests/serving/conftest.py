import re
import struct
import tempfile
import time
from contextlib import contextmanager
from itertools import chain

import pytest
from django.core.cache import cache
from django.db import connection, connections

from demo_site.servers import wait_until
from recommender.capture import backends, background, visitor
from recommender.capture.buffer import WriteBuffer
from recommender.capture.collector import collect_visits
from recommender.models.pages import Page, Status
from recommender.models.runs import RecommendationList
from recommender.models.state import State
from recommender.serving.loader import loader
from tests.browsers import create_browser_client
from tests.serving import site


@pytest.fixture(autouse=True)
def _use_test_site(settings, configure):
    settings.ROOT_URLCONF = "tests.serving.site"
    configure(RANKING="complex")
    cache.clear()
    site.rendered_paths.clear()


@pytest.fixture(params=["database", "redis"])
def each_backend(request, configure):
    if request.param == "redis":
        configure(REDIS_URL=request.getfixturevalue("redis_url"))


@pytest.fixture
def background_threads(transactional_db, monkeypatch, tmp_path):
    """Use the threads and the serving index, as in production, with a timeout that suits a loaded machine."""
    monkeypatch.setattr(background, "is_inline", lambda: False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(visitor, "DATABASE_TIMEOUT", 20)
    monkeypatch.setattr(loader._poller, "_interval", 0.1)
    monkeypatch.setattr(loader._updater, "_interval", 0.1)
    monkeypatch.setattr(loader, "_next_sync_time", 0)
    backends.list_backends.cache_clear()
    yield
    flush_buffers()
    workers = [loader._poller, loader._updater, backends.event_buffer._worker]
    for worker in workers:
        monkeypatch.setattr(worker, "_idle_timeout", 0)
    wait_until(lambda: not any(worker._is_active for worker in workers))
    if len(backends.list_backends()) > 1:
        backends.list_backends()[-1].clear()
    backends.list_backends.cache_clear()
    loader.index.close()
    connections.close_all()


def flush_buffers():
    for buffer in WriteBuffer.instances:
        buffer.flush()


def wait_for_index():
    wait_until(lambda: create_browser_client(dnt="1").get("/A/") and loader.is_local())


def add_page(path, site="", **fields):
    return Page.objects.update_or_create(site=site, path=path, defaults={"status": Status.PUBLIC} | fields)[0]


def publish_rules(rules, site=""):
    """Publish {source: {target: confidence}} as complex rules between public pages."""
    generation = State.load().generation + 1
    page_ids = {path: add_page(path, site).id for path in dict.fromkeys([*rules, *chain(*rules.values())])}
    for source, targets in rules.items():
        paths = sorted(targets, key=targets.get, reverse=True)
        scores = [targets[path] for path in paths]
        data = struct.pack(f"<{3 * len(paths)}d{len(paths)}i", *scores * 3, *map(page_ids.get, paths))
        RecommendationList.objects.create(
            page=page_ids[source], kind="rules", first_generation=generation, data=data, digest=hash(data)
        )
    State.invalidate_caches(generation=generation)


def publish_letters(template="/{}/", letters="ABCDEFGH", other_sources=site.VIEW_NAMES):
    """Make every page recommend /A/ to /H/, in that order."""
    targets = {template.format(letter): 0.9 - 0.01 * index for index, letter in enumerate(letters)}
    sources = [*targets, *map(template.format, other_sources)]
    publish_rules(
        {source: {path: score for path, score in targets.items() if path != source} for source in sources}
    )


@pytest.fixture
def letters(db):
    publish_letters()


def get_hrefs(content):
    content = getattr(content, "content", content)
    return re.findall(r'<a href="([^"]*)"', content.decode() if isinstance(content, bytes) else content)


def get_letters(content):
    return "".join(href.strip("/") for href in get_hrefs(content))


def get_tokens(response):
    return re.findall(r'data-recommender="([^"]+)"', response.text)


def get_script_state(content):
    return re.search(rb'data-recommender-state="(\w+)"', getattr(content, "content", content))[1].decode()


def finish_visits():
    """Expire every live visit, and return those that the collector then finishes."""
    flush_buffers()
    visits, future_time = [], time.time() + 100_000
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: future_time)
        collect_visits(visits.extend)
    return visits


def collect_paths():
    return sorted([step.path for step in visit.steps] for visit in finish_visits())


def post_report(client, **data):
    return client.post("/recommender/links/", data, content_type="application/json")


@contextmanager
def capture_statements():
    statements = []
    with connection.execute_wrapper(
        lambda execute, sql, *rest: statements.append(sql) or execute(sql, *rest)
    ):
        yield statements


@pytest.fixture
def template_directory(settings, tmp_path):
    """Return an empty directory that replaces DIRS in TEMPLATES."""
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    return tmp_path
