"""The crawler's requests, under different project settings."""

import asyncio
import ipaddress
import itertools
import logging
import signal
import threading
from types import ModuleType

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.core.cache import cache
from django.core.exceptions import SuspiciousOperation
from django.core.signals import got_request_exception
from django.db import connection
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import get_script_prefix, get_urlconf, re_path
from django.utils import translation
from django.views.decorators.cache import cache_page

from recommender.catalogue.crawler import client
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.models.pages import CrawlState, Page
from recommender.url_normalization import is_recordable
from tests.catalogue import urls
from tests.catalogue.conftest import (
    build_html,
    get_page,
    get_recommendable_paths,
    make_status_view,
    recrawl_site,
)

PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")


@pytest.mark.parametrize(
    ("overrides", "origin"),
    [
        ({"SECURE_SSL_REDIRECT": True, "SECURE_PROXY_SSL_HEADER": PROXY_SSL_HEADER}, "https://localhost"),
        (
            {"SECURE_SSL_REDIRECT": True, "RECOMMENDER": {"SITE_URL": "http://localhost:81"}},
            "https://localhost:81",
        ),
        ({"PREPEND_WWW": True, "ALLOWED_HOSTS": [".example.com"]}, "https://www.example.com"),
        ({"PREPEND_WWW": True, "ALLOWED_HOSTS": ["*"]}, "https://www.localhost"),
        ({"ALLOWED_HOSTS": ["www.example.com"], "USE_X_FORWARDED_HOST": True}, "https://www.example.com"),
        ({"ALLOWED_HOSTS": [], "DEBUG": True}, "https://localhost"),
        ({"ALLOWED_HOSTS": ["127.0.0.1"]}, "https://127.0.0.1"),
    ],
)
def test_origin_is_derived_from_common_settings(site, settings, overrides, origin):
    for name, value in overrides.items():
        setattr(settings, name, value)
    site["/"] = lambda request: build_html("Home", request.build_absolute_uri("/a/"))
    site["/a/"] = build_html("A")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}
    assert CrawlState.objects.values_list("origin", "home_error").get() == (origin, "")


def test_status_names_a_host_that_django_refuses(site, configure):
    configure(SITE_URL="https://other.example")
    run_crawl_cycle()
    assert "ALLOWED_HOSTS" in CrawlState.objects.get().home_error


def test_login_required_site_reports_a_home_error(site, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    site["/"] = build_html("Home")
    run_crawl_cycle()
    assert get_recommendable_paths() == set()
    assert "needs a login" in CrawlState.objects.get().home_error


def test_script_prefix_is_part_of_the_path(site, settings):
    settings.FORCE_SCRIPT_NAME = "/shop"
    site.update({"/shop/": build_html("Home", "/shop/a/", "/blog/", "/shop/admin/"), "*": build_html("Any")})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/shop/", "/shop/a/"}
    assert Page.objects.count() == 2
    assert get_script_prefix() == "/"


def use_i18n_patterns(settings):
    module = ModuleType("translated")
    module.urlpatterns = i18n_patterns(re_path(r"^(\w+/)?$", lambda request, *_: urls.serve_page(request)))
    settings.ROOT_URLCONF = module
    settings.LANGUAGE_CODE = "en"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]


def test_each_language_is_a_root_and_thread_state_is_restored(site, settings):
    use_i18n_patterns(settings)
    settings.LANGUAGES = [("en", "English"), ("fr", "French")]
    site.update(
        {"/en/": build_html("Home", "/en/a"), "/fr/": build_html("Accueil", "b/"), "*": build_html("Any")}
    )
    with translation.override("de"):
        before = get_urlconf()
        run_crawl_cycle()
        assert (translation.get_language(), get_urlconf()) == ("de", before)
    assert get_recommendable_paths() == {"/en/", "/en/a/", "/fr/", "/fr/b/"}
    assert (get_page("/fr/b/").language, get_page("/en/a/").language) == ("fr", "en")
    assert get_page("/").merged_into == get_page("/en/").pk
    assert get_page("/en/a").merged_into == get_page("/en/a/").pk
    assert CrawlState.objects.get().home_error == ""


def test_logout_view_is_not_requested_in_another_language(site, settings):
    settings.LANGUAGES = [("en", "English"), ("de", "German")]
    settings.LANGUAGE_CODE = "en"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    settings.ROOT_URLCONF = module = ModuleType("translated")
    module.urlpatterns = i18n_patterns(
        re_path("^$", urls.serve_page), re_path("^abmelden/$", urls.serve_page, name="logout")
    )
    site["*"] = build_html("Any", "abmelden/")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/en/", "/de/"}


def test_djangos_hundred_default_languages_are_not_all_crawled(site, settings):
    use_i18n_patterns(settings)
    site["*"] = build_html("Any")
    get_or_create_page_ids("", ["/de/"])
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/en/", "/de/"}


def test_crawler_request_is_anonymous(site):
    def serve_home(request):
        request.session["seen"] = True
        return build_html("Home", "/a/")

    site.update({"/": serve_home, "/a/": build_html("A")})
    run_crawl_cycle()
    request = urls.REQUESTS[-1]
    assert request.COOKIES == {}
    assert ipaddress.ip_address(request.META["REMOTE_ADDR"]).is_global
    assert request.META["recommender.stranger"] is True


@pytest.mark.parametrize("uses_cache_middleware", [False, True])
def test_crawler_bypasses_page_caches(site, settings, admin_client, uses_cache_middleware):
    def serve_greeting(request):
        return HttpResponse(
            build_html(f"Hello {request.user}", head=f"<!-- {request.build_absolute_uri()} -->")
        )

    cache.clear()
    if uses_cache_middleware:
        # In this order the cache does not see Vary: Cookie either.
        cache_middleware = [
            f"django.middleware.cache.{name}CacheMiddleware" for name in ("Update", "FetchFrom")
        ]
        settings.MIDDLEWARE = [*settings.MIDDLEWARE, *cache_middleware]
    apply_cache = (lambda view: view) if uses_cache_middleware else cache_page(60)
    site.update({"/": build_html("Home", "/hello/", "/members/"), "/hello/": apply_cache(serve_greeting)})
    site["/members/"] = apply_cache(login_required(serve_greeting))
    for path in ("/hello/", "/members/"):
        admin_client.get(path, secure=True, HTTP_HOST="localhost")
    admin_client.cookies.clear()
    assert b"Hello admin" in admin_client.get("/members/", secure=True, HTTP_HOST="localhost").content
    entry_count = len(cache._cache)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/hello/"}
    assert get_page("/hello/").title == "Hello AnonymousUser"
    assert len(cache._cache) == entry_count
    cache.clear()


def test_streams_are_read_up_to_the_size_limit(site, settings):
    closed = []

    def iter_endless_chunks():
        try:
            yield from itertools.repeat("x" * 65536)
        finally:
            closed.append(True)

    async def iter_async_chunks(count):
        for _ in range(count):
            yield build_html("Async") + " " * 65536

    settings.MIDDLEWARE = ["django.middleware.gzip.GZipMiddleware", *settings.MIDDLEWARE]
    site["/stream/"] = lambda request: StreamingHttpResponse(iter(["<title>Str", "eam</title>"]))
    site["/async/"] = lambda request: StreamingHttpResponse(iter_async_chunks(1))
    site["/endless/"] = lambda request: StreamingHttpResponse(iter_endless_chunks())
    site["/endless-async/"] = lambda request: StreamingHttpResponse(iter_async_chunks(10**9))
    site["/events/"] = lambda request: StreamingHttpResponse(itertools.repeat(""), "text/event-stream")
    site["/latin/"] = lambda request: HttpResponse(build_html("Café"), "text/html; charset=latin-1")
    site["/"] = build_html("Home", *site)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/stream/", "/async/", "/latin/"}
    assert (get_page("/stream/").title, get_page("/latin/").title) == ("Stream", "Café")
    assert get_page("/endless/").reason == get_page("/endless-async/").reason == "too_large"
    assert closed


def test_blocked_view_times_out(site, settings, monkeypatch):
    async def serve_slowly(request):
        await asyncio.sleep(20)

    module = ModuleType("stuck")
    module.urlpatterns = [re_path("^async/", serve_slowly), *urls.urlpatterns]
    settings.ROOT_URLCONF = module
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 1)
    handler = signal.getsignal(signal.SIGALRM)
    site.update({"/": build_html("Home", "/sync/", "/async/", "/z/"), "/z/": build_html("Z")})
    site["/sync/"] = lambda request: threading.Event().wait(20)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/z/"}
    assert (get_page("/sync/").detail, get_page("/async/").detail) == ("CrawlTimeoutError", "TimeoutError")
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)) == (handler, (0, 0))


@pytest.mark.parametrize("language", ["en", "fr"])
@pytest.mark.parametrize("prefix_default", [False, True])
def test_admin_is_not_recordable_in_any_language(settings, language, prefix_default):
    module = ModuleType("translated")
    module.urlpatterns = i18n_patterns(
        re_path("^admin/", admin.site.urls), prefix_default_language=prefix_default
    )
    settings.ROOT_URLCONF, settings.LANGUAGE_CODE = module, "en"
    with translation.override(language):
        assert not any(map(is_recordable, ["/admin/", "/fr/admin/x/", "/en/admin/"]))
        assert is_recordable("/fr/administration/")
        assert is_recordable("/blog/admin/")


def make_suspicious_middleware(get_response):
    def handle_request(request):
        if request.path == "/suspicious/":
            raise SuspiciousOperation(request.path)
        return get_response(request)

    return handle_request


def run_invalid_query(request):
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM no_such_table")


def test_failures_reach_no_log_mail_or_transaction(site, settings, caplog, mailoutbox, client):
    settings.ADMINS = ["owner@example.com"]
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.make_suspicious_middleware"]
    site.update(
        {"/raises/": lambda request: 1 / 0, "/sql/": run_invalid_query, "/busy/": make_status_view(503)}
    )
    site["/"] = build_html("Home", *site, "/missing/", "/suspicious/")
    reports = []
    got_request_exception.connect(report := lambda **kwargs: reports.append(kwargs))
    with caplog.at_level(logging.INFO):
        run_crawl_cycle()
    got_request_exception.disconnect(report)
    assert (caplog.text, mailoutbox, reports) == ("", [], [])
    assert get_recommendable_paths() == {"/"}
    assert get_page("/raises/").detail == "ZeroDivisionError"
    client.get("/busy/")
    assert "/busy/" in caplog.text
    assert len(mailoutbox) == 1


@pytest.mark.django_db(transaction=True)
def test_callers_connection_stays_open(site):
    site["/"] = build_html("Home")
    Page.objects.count()
    before = connection.connection
    recrawl_site()
    assert connection.connection is before
