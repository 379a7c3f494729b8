"""A page is public if it is reachable and its response is indexable HTML."""

import gzip

import pytest
from django.http import HttpResponse

from recommender import database
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.pages import get_or_create_page_ids, request_recrawl
from recommender.catalogue.status import explain_exclusion
from recommender.models.pages import CrawlState, Page, PageContent
from recommender.models.state import State
from recommender.time_units import DAY
from tests.catalogue.conftest import (
    build_html,
    build_sitemap,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
    make_status_view,
    recrawl_site,
)

PASSWORD_FORM = '<form>Password <input type="PASSWORD"></form>'


def test_small_site_is_crawled_in_one_cycle(site):
    site["/"] = build_html("Home | Shore", "/0/", "café/")
    site["/café/"] = build_html("\n  Café \t| Shore ")
    site.update({f"/{n}/": build_html(f"Step {n} | Shore", f"../{n + 1}/") for n in range(30)})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/caf%C3%A9/", *(f"/{n}/" for n in range(30))}
    assert get_page("/caf%C3%A9/").title == "Café"
    assert len(get_requested_paths()) == len(set(get_requested_paths()))
    assert CrawlState.objects.get().home_error == ""


@pytest.mark.parametrize(
    ("page", "expected_reason"),
    [
        (make_status_view(404), "does not exist"),
        (make_status_view(410), "HTTP 410"),
        (make_status_view(403), "login"),
        (make_status_view(503), "HTTP 503"),
        (make_status_view(302, Location="/accounts/login/?next=/it/"), "login"),
        (make_status_view(301, Location="/sso/?return=/it/"), "login"),
        (make_status_view(302, Location="https://elsewhere.example/"), "redirects"),
        (make_status_view(302, Location="/it/"), "redirects"),
        (make_status_view(200, **{"Cache-Control": "max-age=0, Private"}), "private"),
        (make_status_view(200, **{"Cache-Control": "no-store"}), "no-store"),
        (
            make_status_view(200, **{"X-Robots-Tag": "GPTBot: nofollow, django-recommender: noindex"}),
            "noindex",
        ),
        (make_status_view(200, **{"X-Robots-Tag": "max-snippet: 20, noindex, GPTBot: all"}), "noindex"),
        (build_html("It", head='<meta name="django-recommender" content="noindex">'), "noindex"),
        pytest.param("<div>" * 16_000, "nested", id="unclosed divs"),
        pytest.param("<div></span>" * 16_000, "nested", id="mismatched end tags"),
        (make_status_view(200, **{"Content-Type": "application/json"}), "HTML"),
        (build_html("It", "/behind/", head='<meta name="ROBOTS" content="NoIndex">'), "noindex"),
        (build_html("It", "/behind/", head='<meta name="robots" content="none">'), "noindex"),
        (f'<main>{PASSWORD_FORM}<a href="/behind/">a</a></main>', "password"),
        (f"<h1>Locked</h1>{PASSWORD_FORM}", "password"),
        (f"<dialog open>{PASSWORD_FORM}</dialog>", "password"),
    ],
)
def test_failed_page_is_hidden_and_its_links_are_not_followed(site, page, expected_reason):
    site.update({"/": build_html("Home", "/it/"), "/it/": page, "/behind/": build_html("Behind")})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/"}
    assert expected_reason in explain_exclusion(get_page("/it/"))
    assert "/behind/" not in get_requested_paths()


@pytest.mark.parametrize(
    "page",
    [
        build_html("It", body=f"<div>{PASSWORD_FORM}</div>"),
        f"<html lang><div>{PASSWORD_FORM}</div><div id=content><a href>Text</a></div>",
        f"<header>{PASSWORD_FORM}</header><p>Text</p><aside>{PASSWORD_FORM}</aside>",
        build_html("It", head='<meta name="robots" content="max-image-preview:none">'),
        make_status_view(200, **{"X-Robots-Tag": "GPTBot: noindex"}),
        make_status_view(200, **{"X-Robots-Tag": "max-image-preview: none, bingbot: nofollow, noindex"}),
        pytest.param("<ul>" + "<li><p><font><a href=/>Text<br>" * 3000, id="unclosed list items"),
        make_status_view(200, **{"Cache-Control": "no-cache", "Vary": "Cookie"}),
    ],
)
def test_login_box_or_a_harmless_header_does_not_hide_a_page(site, page):
    site.update({"/": build_html("Home", "/it/"), "/it/": page})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/it/"}


def test_path_known_only_from_visits_is_never_requested_or_recommended(site, advance_clock):
    site.update({"/": build_html("Home"), "/mine/": build_html("Wish list")})
    get_or_create_page_ids("", ["/mine/"])
    Page.objects.update(visits=1000, needs_recrawl=True)
    for _ in range(3):
        recrawl_site()
        advance_clock(DAY)
    assert get_recommendable_paths() == {"/"}
    assert "/mine/" not in get_requested_paths()
    assert "No public page links" in explain_exclusion(get_page("/mine/"))


def test_disallowed_links_are_not_followed(site, configure):
    configure(EXCLUDE=["^/proxy/"], QUERY_PARAMETERS=["id"])
    links = ["/accounts/logout/", "/leave/", "/admin/", "/proxy/x/", "/add/?sku=1", "/a.pdf", "mailto:a@b.c"]
    links += ["//other.example/far/", "http://[bad/", "/item/?id=2&utm_source=x", "/detour/"]
    site["*"] = build_html("Any")
    site["/detour/"] = make_status_view(302, Location="/proxy/y/")
    site["/"] = build_html(
        "Home",
        *links,
        body='<a rel="ugc NoFollow" href="/nofollow/">a</a>'
        '<div class="recommendations" role="navigation"><a href="/n/">a</a></div>'
        '<template data-recommender="x"></template><div><a href="/ours/">a</a>'
        '<template data-recommender-end></template></div><a href="/after/">a</a>',
    )
    run_crawl_cycle()
    assert set(get_requested_paths()) == {
        "/robots.txt",
        "/sitemap.xml",
        "/",
        "/item/?id=2",
        "/detour/",
        "/after/",
    }


def test_paths_that_resemble_a_logout_are_crawled(site):
    site.update({"/": build_html("Home", "/outlet/", "/how-to-log-out/"), "*": build_html("Any")})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/outlet/", "/how-to-log-out/"}


def test_pagination_provides_links_but_no_pages(site):
    site["/"] = build_html("Home", "?page=2&sort=name")
    site["/?page=2"] = build_html(
        "Home", "/old/", "?page=1", head='<meta name="robots" content="noindex,follow">'
    )
    site["/old/"] = build_html("Old")
    run_crawl_cycle()
    assert set(Page.objects.values_list("path", flat=True)) == get_recommendable_paths() == {"/", "/old/"}


def test_page_moved_to_a_later_index_page_stays_recommendable(site, advance_clock):
    def publish_items(*items):
        for number, item in enumerate(items, 1):
            site[f"/?page={number}" if number > 1 else "/"] = build_html(
                "Home", item, *[f"?page={number + 1}"][: len(items) - number]
            )
            site[item] = build_html(item)
        run_crawl_cycle()

    publish_items("/c/", "/b/", "/a/")
    advance_clock(400)
    publish_items("/d/", "/c/", "/b/", "/a/")
    assert get_recommendable_paths() == {"/", "/a/", "/b/", "/c/", "/d/"}


def test_pages_are_recrawled_when_the_home_page_recovers(site, advance_clock):
    working_pages = {"/": build_html("Home", "/a/"), "/a/": build_html("A")}
    for pages in (working_pages, dict.fromkeys(working_pages, make_status_view(401))):
        site.update(pages)
        recrawl_site()
    site.update(working_pages)
    for _ in range(2):
        advance_clock(60)
        run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}


def test_sitemaps_are_read_by_path_through_indexes_and_robots(site):
    site["/robots.txt"] = "User-agent: *\nDisallow: /no/\nSitemap: https://example.com/maps/index.xml"
    site["/maps/index.xml"] = build_sitemap("/maps/a.xml.gz?p=2", "/maps/index.xml", entry="sitemap")
    site["/maps/a.xml.gz?p=2"] = lambda request: HttpResponse(
        gzip.compress(build_sitemap("/a/", "/no/").encode()),
        "application/gzip",
        headers={"X-Robots-Tag": "noindex"},
    )
    site["/sitemap.xml"] = "\n" + build_sitemap("/b/")
    site.update({"/a/": build_html("A"), "/b/": build_html("B"), "/no/": build_html("No")})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/a/", "/b/"}
    assert "/no/" not in get_requested_paths()
    assert "robots.txt" in explain_exclusion(get_page("/no/"))
    assert "HTTP 404" in CrawlState.objects.get().home_error


@pytest.mark.parametrize(
    "hub_response",
    [
        build_html("Hub"),
        make_status_view(403),
        build_html("Hub", "/a/", body="<meta name=robots content=nofollow>"),
    ],
)
def test_link_cycle_becomes_unreachable_with_its_entry_point(site, hub_response):
    site.update(
        {"/": build_html("Home", "/hub/"), "/a/": build_html("A", "/b/"), "/b/": build_html("B", "/a/")}
    )
    site["/hub/"] = build_html("Hub", "/a/")
    run_crawl_cycle()
    assert {"/a/", "/b/"} < get_recommendable_paths()
    site["/hub/"] = hub_response
    recrawl_site()
    assert not {"/a/", "/b/"} & get_recommendable_paths()


@pytest.mark.parametrize(
    ("path", "failure", "expected_reason"),
    [("/", make_status_view(503), "HTTP 503"), ("/robots.txt", "User-agent: *\nDisallow: /", "robots.txt")],
)
def test_outage_hides_pages_and_deletes_nothing(site, advance_clock, path, failure, expected_reason):
    site.update({"/": build_html("Home", "/a/"), "/a/": build_html("A"), "/robots.txt": ""})
    run_crawl_cycle()
    pages, working_response = dict(Page.objects.values_list("path", "id")), site[path]
    site[path] = failure
    for _ in range(3):
        advance_clock(100 * DAY)
        run_crawl_cycle()
    assert get_recommendable_paths() == set()
    assert expected_reason in CrawlState.objects.get().home_error
    site[path] = working_response
    advance_clock(60)
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/", "/a/"}
    assert dict(Page.objects.values_list("path", "id")) == pages


def test_failing_robots_txt_keeps_its_last_rules(site):
    site.update(
        {"/": build_html("Home", "/a/", "/no/"), "*": build_html("Any"), "/robots.txt": make_status_view(500)}
    )
    run_crawl_cycle()
    assert (get_recommendable_paths(), get_requested_paths()[0]) == (set(), "/robots.txt")
    assert "robots.txt" in CrawlState.objects.get().home_error
    for robots in ("User-agent: *\nDisallow: /no/", make_status_view(500)):
        site["/robots.txt"] = robots
        recrawl_site()
        assert get_recommendable_paths() == {"/", "/a/"}


def test_idle_cycle_makes_no_request_and_no_invalidation(site, advance_clock):
    site.update({"/": build_html("Home", "/a/", "/b/"), "/a/": build_html("A"), "/b/": build_html("B")})
    run_crawl_cycle()
    version = State.load().version
    assert recrawl_site() == 5
    site["/a/"] = build_html("New")
    advance_clock(60)
    assert run_crawl_cycle() == 0
    assert State.load().version == version
    advance_clock(900)
    run_crawl_cycle()
    assert get_page("/a/").title == "New"
    assert State.load().version != version


def test_text_change_does_not_invalidate_caches(site):
    site["/"] = build_html("Home")
    run_crawl_cycle()
    version, digest = State.load().version, PageContent.objects.get().digest
    site["/"] = build_html("Home").replace("</main>", "<p>12 views</p></main>")
    recrawl_site()
    assert PageContent.objects.exclude(digest=digest).get().text == "About Home. 12 views"
    assert State.load().version == version


def test_flagged_page_is_crawled_in_the_next_cycle(site):
    site.update({"/": build_html("Home", "/a/", "/b/"), "/a/": build_html("A"), "/b/": build_html("B")})
    run_crawl_cycle()
    del site["/a/"]
    request_recrawl("", "/a/")
    request_recrawl("", "/b/")
    assert run_crawl_cycle() == 2
    assert get_recommendable_paths() == {"/", "/b/"}


def test_cycle_is_bounded_and_crawls_visited_pages_first(site, monkeypatch):
    site.update({"/": build_html("Home", *(f"/{n}/" for n in range(50))), "*": build_html("Any")})
    get_or_create_page_ids("", [f"/{n}/" for n in range(50)])
    Page.objects.filter(path="/42/").update(visits=3)
    monkeypatch.setattr("time.monotonic", lambda: len(get_requested_paths()))
    run_crawl_cycle(seconds=6)
    assert "/42/" in get_recommendable_paths()
    assert len(get_requested_paths()) < 10
    run_crawl_cycle(seconds=100)
    assert len(get_recommendable_paths()) == 51


def test_stored_content_omits_menus_scripts_and_control_characters(site):
    site["/"] = (
        '<html lang="pt-BR"><title>Home</title><meta name="description" content=" A\0 b ">'
        '<nav><a href="/menu/">Menu</a></nav><script>code()</script>'
        f'<p>Wa\0ter&#0;</p><a href="/a/#part">tide</a>{" word" * 5000}<footer>Legal</footer>'
    )
    run_crawl_cycle()
    page, content = get_page("/"), PageContent.objects.get()
    assert page.language == "pt"
    assert content.text.startswith("Water")
    assert len(content.text) <= 8000
    assert not any(part in content.text + page.description for part in ("\0", "Menu", "code", "Legal"))
    assert database.unpack_integers(content.main_links) == (get_page("/a/").pk,)
    assert set(database.unpack_integers(content.links)) == {get_page("/a/").pk, get_page("/menu/").pk}


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [
        ("pics/é 1.png", "/pics/%C3%A9%201.png"),
        ("https://localhost/a.png", "/a.png"),
        ("//cdn.example/a.png", "https://cdn.example/a.png"),
        ("javascript:alert(1)", ""),
        ("data:image/png;base64,AAAA", ""),
        ("https://localhost//evil.example/a.png", ""),
        ("/" + "a" * 2000, ""),
    ],
)
def test_images_are_http_or_root_relative(site, raw_value, expected):
    site["/"] = build_html("Home", head=f'<meta property="og:image" content="{raw_value}">')
    run_crawl_cycle()
    assert get_page("/").image == expected
