"""robots.txt, sitemaps, duplicate paths, and each URL pattern's share of the crawl."""

from datetime import date, timedelta

import pytest
from django.http import HttpResponse

from recommender.catalogue.crawler import frontier
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.url_patterns import get_url_pattern
from recommender.models.pages import Page
from tests.catalogue.conftest import (
    build_html,
    build_sitemap,
    get_findings,
    get_page,
    get_recommendable_paths,
    make_status_view,
)


@pytest.mark.parametrize("line_end", ["\n", "\r", "\r\n"])
def test_first_500_kib_of_robots_txt_apply(site, line_end):
    lines = ["User-agent: *", "# A comment", "Disallow: /no/ # Another", *["# " + "x" * 97] * 6000]
    site["/robots.txt"] = lambda request: HttpResponse(line_end.join(lines), "text/plain")
    site.update({"/": build_html("Home", "/a/", "/no/"), "/a/": build_html("A"), "/no/": build_html("No")})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}


@pytest.mark.parametrize(
    "sitemap",
    [
        "<rss><channel><link>/b/</link><item><link> https://example.com/a/ </link></item></channel></rss>",
        '<feed xmlns="http://www.w3.org/2005/Atom"><entry><link rel="edit" href="/b/"/>'
        '<link href="https://example.com/a/"/></entry></feed>',
        build_sitemap("/q?a=1&b=2", "/a/?utm_source=x&utm_medium=y"),
        "<urlset><url><loc><![CDATA[https://example.com/a/?ref=x&utm_medium=y]]></loc></url></urlset>",
        "\ufeffhttps://example.com/a/\r\n",
    ],
)
def test_sitemap_formats(site, sitemap):
    site.update(
        {"/": build_html("Home"), "/a/": build_html("A"), "/b/": build_html("B"), "/sitemap.xml": sitemap}
    )
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}
    assert "sitemap" not in get_findings()


@pytest.mark.parametrize(
    ("path", "response", "cause"),
    [
        ("/sitemap.xml", "<urlset><url>", "not a sitemap"),
        ("/sitemap.xml", "<pages><page>/a/</page></pages>", "lists no URL"),
        ("/sitemap.xml", make_status_view(500), "HTTP 500"),
        ("/named.xml", make_status_view(404), "HTTP 404"),
    ],
)
def test_unreadable_sitemap_is_a_warning(site, path, response, cause):
    site.update(
        {"/": build_html("Home"), "/robots.txt": f"Sitemap: https://example.com{path}", path: response}
    )
    run_crawl_cycle()
    assert f"{path}: " in get_findings()["sitemap"].message
    assert cause in get_findings()["sitemap"].message


def test_paths_that_differ_only_in_spelling_merge_if_their_content_is_equal(site):
    site.update(dict.fromkeys(["/tides", "/tides/", "/Tides/", "/tides/index.html"], build_html("Tides")))
    site.update({"/knots": build_html("One knot"), "/knots/": build_html("All knots")})
    site["/"] = build_html("Home", *site)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/tides/", "/knots", "/knots/"}
    assert get_page("/tides").merged_into == get_page("/tides/").pk


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("/", "/"),
        ("/about/", "/*/"),
        ("/de/blog/tides/", "/de/blog/*/"),
        ("/item/2027/", "/item/<n>/"),
        ("/2027/01/tides/", "/<date>/*/"),
        ("/events/2027/jan/8/", "/events/<date>/"),
        ("/events/?day=2027-01-08&room=a", "/*/?day=<date>&room=*"),
    ],
)
def test_url_pattern(path, pattern):
    assert get_url_pattern(path) == pattern


def serve_calendar(request):
    _, name, year, month, *_ = request.path.split("/")
    first_day = date(int(year), int(month), 1)
    months = [f"/{name}/{first_day + timedelta(days):%Y/%m}/" for days in (-1, 31)]
    return build_html(request.path, *months, *(f"/{name}/{year}/{month}/{day}/" for day in range(1, 29)))


def test_calendars_are_bounded_and_a_deep_page_is_still_found(site):
    chain = [f"/guide/{name}/" for name in "abcdef"]
    site.update({path: build_html(path, *chain[number + 1 :][:1]) for number, path in enumerate(chain)})
    site.update(
        {"/": build_html("Home", "/rooms/2027/01/", "/events/2027/01/", chain[0]), "*": serve_calendar}
    )
    site["/robots.txt"], site["/sitemap.xml"] = "", make_status_view(404)
    run_crawl_cycle()
    assert set(chain) <= get_recommendable_paths()
    assert Page.objects.count() < 300
    assert "`/events/<date>/`" in get_findings()["limit"].message


def test_visited_pages_and_sitemap_entries_enlarge_their_patterns_share(site, monkeypatch):
    def serve_chain(request):
        _, name, year, _ = request.path.split("/", 3)
        return build_html(request.path, f"/{name}/{int(year) + 1}/01/")

    monkeypatch.setattr(frontier, "MAX_DEEP_CALENDAR_PAGES", 2)
    site.update({"/": build_html("Home", "/a/2000/01/", "/b/2000/01/", "/c/2000/01/"), "*": serve_chain})
    site["/robots.txt"], site["/sitemap.xml"] = "", build_sitemap("/b/2000/01/")
    Page.objects.create(path="/c/2000/01/", depth=1, visits=1)
    run_crawl_cycle()
    counts = [Page.objects.filter(path__startswith=f"/{name}/", depth__gt=3).count() for name in "abc"]
    assert counts == [2, 12, 12]
