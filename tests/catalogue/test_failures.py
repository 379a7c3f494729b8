"""Outages, rate limits, clock jumps and broken URLs do not remove recommendable pages."""

import time
from io import StringIO
from types import ModuleType, SimpleNamespace

import pytest
from django.core.exceptions import BadRequest, SuspiciousOperation
from django.core.management import call_command
from django.http import Http404, HttpResponse
from django.urls import path, register_converter
from django.urls.converters import StringConverter
from django_ratelimit.decorators import ratelimit

from recommender.catalogue.crawler import cycle, site_crawler
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.catalogue.scheduling import request_site_recrawl
from recommender.models.pages import Page
from recommender.time_units import DAY
from tests.catalogue import urls
from tests.catalogue.conftest import (
    add_articles,
    build_html,
    build_sitemap,
    get_findings,
    get_page,
    get_recommendable_paths,
    make_status_view,
    recrawl_site,
)


@pytest.mark.parametrize("failure", [make_status_view(503), make_status_view(429), lambda request: 1 / 0])
@pytest.mark.parametrize("failing_path", ["/", "/sitemap.xml", "/?page=2"])
def test_error_keeps_the_last_state_and_links_for_a_day(site, advance_clock, failing_path, failure):
    site.update({"/": build_html("Home", "?page=2"), "/?page=2": build_html("Home", "/a/")})
    site.update({"/sitemap.xml": build_sitemap("/b/"), "/a/": build_html("A"), "/b/": build_html("B")})
    run_crawl_cycle()
    site[failing_path] = failure
    for seconds in 0, DAY - 60:
        advance_clock(seconds)
        recrawl_site()
        assert get_recommendable_paths() == {"/", "/a/", "/b/"}
    advance_clock(120)
    recrawl_site()
    assert get_recommendable_paths() < {"/", "/a/", "/b/"}


def test_worker_that_fails_on_every_page_stops_early_and_loses_nothing(site, advance_clock):
    paths = add_articles(site, 60)
    run_crawl_cycle()
    working_pages = dict(site)
    site.update(dict.fromkeys(paths, lambda request: 1 / 0))
    assert recrawl_site() < 30
    assert get_recommendable_paths() == paths
    assert "ZeroDivisionError" in get_findings()["failing"].message
    assert "Fix the error" in get_findings()["home"].fix
    site.update(working_pages)
    for _ in range(2):
        advance_clock(60)
        run_crawl_cycle()
    assert get_findings().keys() == {"pages"}


def test_django_ratelimit_hides_no_page(site):
    paths = add_articles(site, 30, ratelimit(key="ip", rate="5/m")(lambda request: build_html(request.path)))
    run_crawl_cycle()
    assert get_recommendable_paths() == paths


@pytest.mark.parametrize("status_code", [403, 429, 503])
def test_rate_limit_slows_the_crawl_and_hides_no_page(site, advance_clock, status_code):
    def serve_limited(request):
        request_times.append(now := time.time())
        is_limited = sum(now - 50 < each for each in request_times) > 20
        return HttpResponse(build_html(request.path), status=status_code if is_limited else 200)

    request_times = []
    paths = add_articles(site, 80, serve_limited)
    run_crawl_cycle()
    assert len(request_times) < 30
    assert "paused" in get_findings()["backoff"].message
    assert run_crawl_cycle() == 0
    for _ in range(6):
        assert not Page.objects.filter(status="hidden").exists()
        advance_clock(60)
        run_crawl_cycle()
    assert get_recommendable_paths() == paths
    assert len(request_times) < 110


def test_section_that_becomes_forbidden_is_hidden_at_once(site):
    paths = add_articles(site, 30)
    run_crawl_cycle()
    site.update(dict.fromkeys(paths - {"/"}, make_status_view(403)))
    recrawl_site()
    assert get_recommendable_paths() == {"/"}


@pytest.mark.parametrize("exception", [BadRequest, SuspiciousOperation])
def test_exception_that_django_answers_with_400_hides_the_page_at_once(site, exception):
    def raise_exception(request):
        raise exception

    [path] = add_articles(site, 1) - {"/"}
    run_crawl_cycle()
    site[path] = raise_exception
    recrawl_site()
    assert (get_page(path).status, get_page(path).detail) == ("hidden", "HTTP 400")


class RaisingConverter(StringConverter):
    def to_python(self, value):
        if error := {"dead": Http404, "broken": KeyError}.get(value):
            raise error
        return value


register_converter(RaisingConverter, "raising")


def test_path_converter_exception_affects_only_its_url(site, settings):
    settings.ROOT_URLCONF = module = ModuleType("converters")
    module.urlpatterns = [path("p/<raising:name>/", urls.serve_page), *urls.urlpatterns]
    site.update(
        {"/": build_html("Home", "/p/dead/", "/p/broken/", "/p/live/"), "/p/live/": build_html("Live")}
    )
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/p/live/"}
    assert (get_page("/p/dead/").reason, get_page("/p/broken/").detail) == ("gone", "KeyError")


def test_cycle_with_the_clock_a_year_ahead_loses_nothing(site, advance_clock):
    site.update({"/": build_html("Home", "/a/"), "/a/": build_html("A"), "/sitemap.xml": build_sitemap("/")})
    run_crawl_cycle()
    get_or_create_page_ids("", ["/b/"])
    advance_clock(365 * DAY)
    run_crawl_cycle()
    visited_id = get_page("/b/").pk
    advance_clock(-365 * DAY)
    site.update({"/a/": build_html("New"), "/b/": build_html("B"), "/sitemap.xml": build_sitemap("/b/")})
    run_crawl_cycle()
    assert (get_page("/a/").title, get_page("/b/").title, get_page("/b/").pk) == ("New", "B", visited_id)


def test_site_recrawl_reaches_a_fixed_page_in_the_next_cycle(site):
    site["/"] = build_html("Home", "/a/")
    run_crawl_cycle()
    site["/a/"] = build_html("A")
    request_site_recrawl()
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}


def test_status_asks_for_a_home_page_or_a_sitemap(site):
    run_crawl_cycle()
    assert "or a sitemap" in get_findings()["home"].fix
    site.update({"/sitemap.xml": build_sitemap("/a/", "/b/"), "/a/": build_html("A"), "/b/": build_html("B")})
    recrawl_site()
    assert [finding.level for finding in get_findings().values()] == ["ok"]


@pytest.mark.parametrize("max_seconds", [600, 0])
def test_command_finishes_the_first_crawl_or_reports_remaining_pages(site, monkeypatch, max_seconds):
    def serve_slowly(request):
        delays.append(9)
        return build_html(request.path)

    monotonic, delays = time.monotonic, []
    monkeypatch.setattr(cycle, "MAX_FIRST_CRAWL_SECONDS", max_seconds)
    for module in cycle, site_crawler:
        monkeypatch.setattr(
            module, "time", SimpleNamespace(time=time.time, monotonic=lambda: monotonic() + sum(delays))
        )
    paths = add_articles(site, 12, serve_slowly)
    call_command("recommender_mine", stdout=(output := StringIO()))
    remaining_count = len(paths - get_recommendable_paths())
    assert (
        (remaining_count > 0)
        == (f"left to crawl: {remaining_count}." in output.getvalue())
        == (max_seconds == 0)
    )
    assert get_findings().keys() == {"pages"}


def test_first_crawl_continues_while_only_an_index_page_is_left(site, monkeypatch):
    site.update({"/": build_html("Home", "?page=2"), "/?page=2": build_html("Home", "/old/")})
    site["/old/"] = build_html("Old")
    durations = iter([0])
    monkeypatch.setattr(
        cycle,
        "run_crawl_cycle",
        lambda seconds, **options: run_crawl_cycle(next(durations, seconds), **options),
    )
    cycle.crawl_until_complete()
    assert get_recommendable_paths() == {"/", "/old/"}
