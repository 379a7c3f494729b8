"""A crawl leaves the host's database, caches, mail, tasks and error reports unchanged."""

import json
import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from queue import SimpleQueue
from types import ModuleType

import pytest
from asgiref.sync import sync_to_async
from celery import Celery
from django.contrib.auth.models import Group
from django.contrib.sessions.models import Session
from django.core import mail
from django.core.cache import cache
from django.core.management import call_command
from django.core.signals import got_request_exception
from django.db import connection, connections, transaction
from django.http import Http404, HttpResponse
from django.tasks import task
from django.urls import re_path
from django.utils import timezone

from recommender.catalogue.crawler import client
from recommender.catalogue.crawler.cycle import crawl_until_complete, run_crawl_cycle
from recommender.compat import isolation
from recommender.sqlite_locking import SHARED_LOCK_TIMEOUT
from tests.catalogue.conftest import (
    add_articles,
    build_html,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
)
from tests.conftest import ROOT, run_python

pytestmark = pytest.mark.django_db(transaction=True)
CALLS = []


@task
def record_call():
    CALLS.append("task")


def crawl_view(site, view):
    """Crawl a page that calls `view`, and return its title: the string of what `view` returned."""
    site.update({"/": build_html("Home", "/it/"), "/it/": lambda request: build_html(str(view(request)))})
    run_crawl_cycle()
    assert get_page("/it/").detail == ""
    return get_page("/it/").title


def get_group_names():
    return list(Group.objects.order_by("name").values_list("name", flat=True))


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_database_writes_are_discarded_after_one_attempt(site, monkeypatch, atomic_requests):
    def write_rows(request):
        request.session["seen"] = True
        created = Group.objects.bulk_create([Group(name="c"), Group(name="d")])
        group = Group.objects.get(name="a")
        group.name = "renamed"
        group.save(update_fields=["name"])
        with connection.cursor() as cursor:
            cursor.execute("WITH t AS (SELECT 1) UPDATE auth_group SET name = name || '!'")
        is_created = Group.objects.get_or_create(name="e")[1]
        return all(each.pk for each in created), is_created, Group.objects.filter(name="b").delete()[0]

    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic_requests)
    Group.objects.bulk_create([Group(name="a"), Group(name="b")])
    assert crawl_view(site, write_rows) == "(True, True, 1)"
    assert (get_group_names(), Session.objects.count()) == (["a", "b"], 0)
    assert get_requested_paths().count("/it/") == 1


def test_view_that_reads_its_own_write_is_repeated_in_one_transaction(site):
    def create_and_read(request):
        request.session.create()
        return Group.objects.get(pk=Group.objects.create(name="Own").pk).name

    assert crawl_view(site, create_and_read) == "Own"
    assert (get_group_names(), Session.objects.count()) == ([], 0)


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite locks the whole database.")
def test_repeated_view_releases_sqlites_lock_before_the_hosts_timeout(site):
    def read_own_write_slowly(request):
        Group.objects.get(pk=Group.objects.create(name="Own").pk)
        time.sleep(SHARED_LOCK_TIMEOUT)
        return build_html("Home")

    site["/"] = read_own_write_slowly
    run_crawl_cycle()
    assert (get_page("/").detail, get_group_names()) == ("CrawlTimeoutError", [])


@pytest.mark.parametrize("reads_back", [False, True])
def test_writes_to_image_tables_are_kept(site, monkeypatch, reads_back):
    def create_rows(request):
        Session.objects.create(session_key="key", expire_date=timezone.now())
        Group.objects.get_or_create(name=f"rendition {Session.objects.count()}")
        return Session.objects.get() if reads_back else ""

    monkeypatch.setattr(client, "list_image_tables", lambda: {"auth_group"})
    crawl_view(site, create_rows)
    assert get_group_names() == ["rendition 0", "rendition 1"][: 1 + reads_back]
    assert not Session.objects.exists()


def test_easy_thumbnails_are_generated_once_and_kept(tmp_path):
    first, second = json.loads(run_python("-m", "tests.catalogue.thumbnail_site", tmp_path, cwd=ROOT))
    assert first == second
    assert first["row_counts"] == [1, 1, 0]
    assert [first["image"]] == [f"/media/{name}" for name in first["file_times"]]


def test_host_can_write_the_same_row_while_the_view_renders(site):
    def write_concurrently():
        with transaction.atomic():
            Group.objects.filter(pk=Group.objects.get().pk).update(name="host")
        connections.close_all()

    def write_and_wait(request):
        with transaction.atomic():
            Group.objects.update(name="crawler")
            # In an empty context, the thread does not belong to the crawl request.
            Context().run((thread := threading.Thread(target=write_concurrently)).start)
            thread.join(10)
        return Group.objects.get().name

    Group.objects.create(name="a")
    assert crawl_view(site, write_and_wait) == "host"


def test_async_view_writes_are_discarded_in_any_thread(site, settings):
    def create_group():
        Group.objects.create(name="b")
        connections.close_all()

    async def serve_async(request):
        await Group.objects.acreate(name="a")
        await sync_to_async(create_group, thread_sensitive=False)()
        await cache.aset("key", 1)
        return HttpResponse(build_html("Home"))

    settings.ROOT_URLCONF = module = ModuleType("asynchronous")
    module.urlpatterns = [re_path("^$", serve_async)]
    run_crawl_cycle()
    assert (get_recommendable_paths(), get_group_names(), cache.get("key")) == ({"/"}, [], None)


def test_threads_of_a_view_are_isolated_and_a_pool_only_for_its_task(site, mailoutbox):
    def cause_side_effects(name):
        mail.send_mail(name, "Body", "a@example.com", ["b@example.com"])
        Group.objects.create(name=name)
        connections.close_all()

    def start_threads(request):
        executor.submit(cause_side_effects, "pool").result()
        (thread := threading.Thread(target=cause_side_effects, args=["thread"])).start()
        thread.join()
        timer.start()

    timer = threading.Timer(0.05, cause_side_effects, ["daemon"])
    timer.daemon = True
    with ThreadPoolExecutor(1) as executor:
        crawl_view(site, start_threads)
        timer.join()
        executor.submit(cause_side_effects, "host").result()
    assert get_group_names() == [message.subject for message in mailoutbox] == ["host"]


def test_service_thread_that_a_crawl_started_later_works_for_the_host(site, mailoutbox, monkeypatch):
    def send_queued_mail():
        mail.send_mail(subjects.get(), "Body", "a@example.com", ["b@example.com"])

    monkeypatch.setattr(isolation, "DAEMON_TIMEOUT_SECONDS", 0.01)
    subjects, service = SimpleQueue(), threading.Thread(target=send_queued_mail, daemon=True)
    crawl_view(site, lambda request: service.start())
    subjects.put("host")
    service.join()
    assert [message.subject for message in mailoutbox] == ["host"]


def test_costly_cache_entry_is_computed_once_in_a_cycle(site):
    def compute_sidebar():
        CALLS.append("sidebar")
        time.sleep(0.02)
        return ["Sidebar"]

    CALLS.clear()
    paths = add_articles(site, 5, lambda request: build_html(cache.get_or_set("bar", compute_sidebar).pop()))
    run_crawl_cycle()
    assert (get_recommendable_paths(), CALLS, cache.get("bar")) == (paths, ["sidebar"], None)


def test_mail_tasks_and_callbacks_are_dropped_only_for_the_crawler(site, mailoutbox, client):
    app = Celery(set_as_current=False, broker="memory://")
    app.conf.task_always_eager = True

    @app.task(shared=False)
    def celery_task():
        CALLS.append("celery")

    def cause_side_effects(request):
        transaction.on_commit(lambda: CALLS.append("commit"))
        mail.send_mass_mail([("Subject", "Body", "a@example.com", ["b@example.com"])])
        sent_count = mail.send_mail("Subject", "Body", "a@example.com", ["b@example.com"])
        return sent_count, bool(record_call.enqueue().id), bool(celery_task.delay().id)

    CALLS.clear()
    assert crawl_view(site, cause_side_effects) == "(1, True, True)"
    assert (CALLS, mailoutbox) == ([], [])
    client.get("/it/")
    assert (CALLS, len(mailoutbox)) == (["commit", "task", "celery"], 2)


@pytest.mark.parametrize("backend", ["locmem.LocMemCache", "db.DatabaseCache", "redis.RedisCache"])
def test_cache_writes_are_visible_only_to_their_request(site, settings, backend, redis_url):
    def use_cache(request):
        cache.get_or_set("url", request.build_absolute_uri())
        cache.set_many({"a": 2, "wagtail-rendition-1": "kept"})
        cache.delete("b")
        cache.clear()
        return cache.incr("count"), cache.add("a", 3), cache.get_many(["a", "b"]), "url" in cache

    location = redis_url if "Redis" in backend else "test_cache"
    settings.CACHES = {"default": {"BACKEND": f"django.core.cache.backends.{backend}", "LOCATION": location}}
    call_command("createcachetable")
    cache.set_many(entries := {"a": 1, "b": 1, "count": 1})
    assert crawl_view(site, use_cache) == "(2, False, {'a': 2}, True)"
    assert cache.get_many([*entries, "url", "wagtail-rendition-1"]) == entries | {
        "wagtail-rendition-1": "kept"
    }


class FailingMiddleware:
    def __init__(self, get_response):
        self.get_response = get_response

    def __call__(self, request):
        if request.path == "/middleware/":
            raise KeyError(request.path)
        return self.get_response(request)

    def process_exception(self, request, exception):
        CALLS.append(exception)


def test_nothing_reaches_an_error_tracker(site, settings, caplog):
    def record_signal(**kwargs):
        CALLS.append(kwargs)

    CALLS.clear()
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.FailingMiddleware"]
    site["/logs/"] = lambda request: logging.getLogger("shop").error("No basket") or build_html("Logs")
    site.update({"/view/": lambda request: 1 / 0, "/exits/": lambda request: sys.exit(1)})
    site["/"] = build_html("Home", *site, "/middleware/")
    got_request_exception.connect(record_signal)
    run_crawl_cycle()
    assert ([call for call in CALLS if not isinstance(call, Http404)], caplog.text) == ([], "")
    details = [get_page(path).detail for path in ("/logs/", "/view/", "/exits/", "/middleware/")]
    assert details == ["", "ZeroDivisionError", "SystemExit", "KeyError"]


def test_blocked_query_is_cancelled_at_the_timeout(site, monkeypatch):
    def run_endless_query(request):
        endless = "WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t) SELECT max(n) FROM t"
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_sleep(50)" if connection.vendor == "postgresql" else endless)

    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 2)
    site.update(
        {"/": build_html("Home", "/slow/", "/z/"), "/slow/": run_endless_query, "/z/": build_html("Z")}
    )
    run_crawl_cycle()
    # An uncancelled query exceeds the cycle's time limit, so /z/ would not be crawled.
    assert (get_recommendable_paths(), get_page("/slow/").detail) == ({"/", "/z/"}, "CrawlTimeoutError")


def test_page_that_times_out_on_new_thumbnails_is_requested_again(site, monkeypatch):
    def generate_thumbnail(request):
        if Group.objects.get_or_create(name="thumbnail")[1]:
            time.sleep(20)
        return build_html("Home")

    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(client, "list_image_tables", lambda: {"auth_group"})
    site["/"] = generate_thumbnail
    crawl_until_complete()
    assert get_recommendable_paths() == {"/"}
