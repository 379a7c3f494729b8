"""Path normalization, merged pages and host aliases."""

import random

import pytest

from recommender.catalogue import hosts
from recommender.catalogue.crawler import fingerprints
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.hosts import resolve_sites
from recommender.catalogue.pages import get_known_hosts
from recommender.models.pages import Page
from recommender.time_units import DAY
from recommender.url_normalization import normalize_host, normalize_path, normalize_request_path, resolve_site
from tests.catalogue.conftest import (
    add_articles,
    build_html,
    build_sitemap,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
    make_status_view,
    recrawl_site,
)


def build_canonical_link(path):
    return f'<link rel="canonical" href="{path}">'


def get_merged_paths():
    paths = dict(Page.objects.values_list("id", "path"))
    return {page.path: paths[page.merged_into] for page in Page.objects.filter(status="merged")}


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [
        ("/café/?utm_source=x#top", "/caf%C3%A9/"),
        ("/caf%c3%a9/", "/caf%C3%A9/"),
        ("/%7Ea b", "/~a%20b"),
        ("//evil.example/", None),
        ("/a/../b", None),
        ("/a\0", None),
        ("/" + "a" * 1000, None),
    ],
)
def test_path_normalization(raw_value, expected):
    assert normalize_path(raw_value) == expected


def test_decoded_question_mark_stays_in_the_path():
    assert normalize_request_path("/why?/100%", "a=1") == "/why%3F/100%25"


def test_host_normalization_drops_www_port_and_loopback_names():
    assert {normalize_host(host) for host in ("WWW.Example.com:8000", "example.com.")} == {"example.com"}
    assert {
        normalize_host(host) for host in ("localhost:8000", "127.0.0.1", "[::1]:80", "www.localhost")
    } == {""}


@pytest.mark.parametrize("status_code", [301, 302])
def test_renamed_page_is_merged_even_when_nothing_links_to_its_old_name(site, status_code):
    site.update({"/": build_html("Home", "/one/"), "/one/": build_html("Tides")})
    run_crawl_cycle()
    for old_path, new_path in (("/one/", "/two/"), ("/two/", "/three/")):
        site.update(
            {
                "/": build_html("Home", new_path),
                old_path: make_status_view(status_code, Location=new_path),
                new_path: build_html("Tides"),
            }
        )
        recrawl_site()
    assert get_merged_paths() == {"/one/": "/three/", "/two/": "/three/"}
    assert get_recommendable_paths() == {"/", "/three/"}
    site.update(
        {
            "/": build_html("Home", "/one/"),
            "/one/": build_html("Tides"),
            "/three/": make_status_view(status_code, Location="/one/"),
        }
    )
    recrawl_site()
    assert get_merged_paths() == {"/two/": "/one/", "/three/": "/one/"}


def test_former_path_stays_merged_after_its_redirect_is_removed(site):
    site.update(
        {
            "/": build_html("Home", "/old/", "/new/"),
            "/old/": make_status_view(301, Location="/new/"),
            "/new/": build_html("N"),
        }
    )
    run_crawl_cycle()
    del site["/old/"]
    recrawl_site()
    assert get_merged_paths() == {"/old/": "/new/"}
    site["/"] = build_html("Home", "/old/")
    recrawl_site()
    assert get_recommendable_paths() == {"/"}


@pytest.mark.parametrize(
    ("status_code", "target"), [(301, "/"), (301, "/login/"), (302, "/subscribe/"), (301, "/loop/")]
)
def test_redirect_to_home_login_or_unrelated_page_does_not_merge(site, status_code, target):
    site.update({"/": build_html("Home", "/a/", "/login/"), "/a/": build_html("A"), "*": build_html("Other")})
    site["/loop/"] = make_status_view(301, Location="/a/")
    run_crawl_cycle()
    site["/a/"] = make_status_view(status_code, Location=target)
    recrawl_site()
    assert (get_merged_paths(), get_page("/a/").status) == ({}, "hidden")


def test_canonical_links_merge_variants(site):
    site["/print/"] = build_html("Print", head=build_canonical_link("https://localhost/a/"))
    site["/a/"] = build_html("A", head=build_canonical_link("/a/"))
    site["/index.html"] = lambda request: site["/"]
    site["/fr/"] = build_html("Le A", head=build_canonical_link("/a/"), lang="fr")
    site["/broken/"] = build_html("Broken", head=build_canonical_link("/missing/"))
    site["/away/"] = build_html("Away", head=build_canonical_link("https://other.example/a/"))
    site.update(
        {
            "/x/": build_html("X", head=build_canonical_link("/y/")),
            "/y/": build_html("Y", head=build_canonical_link("/x/")),
        }
    )
    site["/"] = build_html("Home", *site, head=build_canonical_link("/"))
    run_crawl_cycle()
    assert get_merged_paths() == {"/print/": "/a/", "/index.html": "/"}
    assert get_recommendable_paths() == site.keys() - get_merged_paths().keys()


@pytest.mark.parametrize("target", ["/", "/0/"])
def test_one_canonical_link_on_every_page_does_not_collapse_the_site(site, target):
    site.update({f"/{n}/": build_html(f"Page {n}", head=build_canonical_link(target)) for n in range(5)})
    site["/"] = build_html("Home", *site, head=build_canonical_link(target))
    run_crawl_cycle()
    assert get_recommendable_paths() == site.keys()


@pytest.mark.parametrize("allowed_hosts", [["a.example", "b.example", "c.example"], [".a.example", "*"]])
def test_hosts_with_different_content_are_separate_sites(site, settings, allowed_hosts):
    settings.ALLOWED_HOSTS = allowed_hosts
    site.update({"/": build_html("Home", "/a/"), "/a/": build_html("A"), "/b/": build_html("B")})
    site["//b.example/"] = build_html("Home", "/b/", "https://a.example/a/")
    resolve_sites(["b.example"])
    assert resolve_sites(["", "a.example", "b.example", "c.example"]) == {
        "": "",
        "a.example": "",
        "b.example": "b.example",
        "c.example": "",
    }
    run_crawl_cycle()
    assert (get_recommendable_paths(), get_recommendable_paths("b.example")) == ({"/", "/a/"}, {"/", "/b/"})
    assert resolve_site("unseen.example", get_known_hosts()) is None


def test_forged_host_creates_nothing_even_if_the_page_repeats_it_and_is_partly_random(site, settings):
    settings.ALLOWED_HOSTS = ["*"]
    generator = random.Random(1)
    site["/"] = lambda request: build_html(
        request.get_host(), *(f"/{n}/" for n in generator.sample(range(20), 8))
    )
    forged_hosts = [f"forged{n}.example" for n in range(10_000)]
    for _ in range(2):
        assert set(resolve_sites(forged_hosts).values()) == {""}
    assert get_known_hosts() == {}
    assert len(get_requested_paths()) <= 2 * (hosts.MAX_COMPARISONS + 2) * 30


def test_hosts_without_a_home_page_are_compared_by_sitemap(site, settings):
    settings.ALLOWED_HOSTS = ["a.example", "b.example", "c.example"]
    site.update({"/sitemap.xml": build_sitemap("/a/"), "//b.example/sitemap.xml": build_sitemap("/b/")})
    assert resolve_sites(["b.example", "c.example"]) == {"b.example": "b.example", "c.example": ""}


def test_host_that_serves_nothing_has_no_site(site, settings):
    settings.ALLOWED_HOSTS = [".a.example"]
    site["//a.example/"] = build_html("Home")
    assert resolve_sites(["nobody.a.example", "other.example"]) == {}
    assert get_known_hosts() == {}


@pytest.mark.parametrize(
    ("allowed_hosts", "expected_hosts"),
    [
        ([".a.example"], {".a.example": ""}),
        (["a.example", "*"], {}),
        (["a.example", "b.example", "*"], {"b.example": "b.example"}),
        (["b.example", ".a.example"], {"a.example": "a.example"}),
    ],
)
def test_forged_host_is_not_stored(site, settings, allowed_hosts, expected_hosts):
    settings.ALLOWED_HOSTS = allowed_hosts
    site.update({"/": build_html("Home"), "//b.example/": build_html("Other")})
    run_crawl_cycle()
    resolve_sites([f"forged{n}.a.example" for n in range(5)])
    assert get_known_hosts() == {"": ""} | expected_hosts


def test_any_subdomain_gets_links_once_one_was_seen_to_serve_the_main_site(site, settings):
    settings.ALLOWED_HOSTS = [".a.example"]
    site["/"] = build_html("Home")
    assert resolve_site("app.a.example", get_known_hosts()) is None
    assert resolve_sites(["app.a.example"]) == {"app.a.example": ""}
    assert resolve_site("app.a.example", get_known_hosts()) == ""


@pytest.mark.parametrize("allowed_hosts", [[".a.example"], ["a.example", "*"], ["*"]])
@pytest.mark.parametrize("title", ["No such shop", "Welcome to {}"])
def test_catch_all_home_page_creates_no_site(site, settings, allowed_hosts, title):
    settings.ALLOWED_HOSTS = allowed_hosts
    site["/"] = lambda request: build_html(title.format(request.get_host().partition(".")[0].title()))
    site["//a.example/"] = site["//localhost/"] = build_html("Home")
    site["//real.a.example/"] = build_html("Real", "/stock/")
    assert resolve_sites(["forged.a.example", "real.a.example"]) == {"real.a.example": "real.a.example"}
    assert get_known_hosts() == {"real.a.example": "real.a.example"}


def test_aliases_from_traffic_are_bounded_and_never_the_main_origin(site, settings, monkeypatch):
    settings.ALLOWED_HOSTS = ["*"]
    monkeypatch.setattr(hosts, "MAX_HOSTS", 3)
    site.update(
        {"/": lambda request: build_html(request.get_host()), "//b.example/": build_html("Other", "/b/")}
    )
    resolve_sites(["b.example", "real.example", *(f"forged{n}.example" for n in range(5))])
    run_crawl_cycle()
    assert len(get_known_hosts()) == 5
    assert (resolve_site("real.example", get_known_hosts()), get_page("/").title) == ("", "localhost")


@pytest.mark.parametrize("allowed_hosts", [["a.example", "b.example"], [".a.example", "*"]])
def test_hosts_that_differ_only_in_inner_pages_are_separate_sites(site, settings, allowed_hosts):
    settings.ALLOWED_HOSTS = allowed_hosts
    site.update(
        {
            "/": build_html("Home", "/list/", "/no/"),
            "/list/": build_html("List", "/x/"),
            "/x/": build_html("Ours"),
        }
    )
    site.update({"//b.example/x/": build_html("Theirs"), "/robots.txt": "User-agent: *\nDisallow: /no/"})
    assert resolve_sites(["b.example"]) == {"b.example": "b.example"}
    assert "/no/" not in get_requested_paths()


def test_daily_comparisons_cover_every_public_page_in_turn(site, settings, advance_clock, monkeypatch):
    monkeypatch.setattr(fingerprints, "MAX_THOROUGH_PAGES", 2)
    monkeypatch.setattr(hosts, "ROTATING_PAGE_COUNT", 5)
    settings.ALLOWED_HOSTS = ["a.example", "b.example"]
    add_articles(site, 14)
    site["//b.example/articles/13/"] = make_status_view(404)
    sites = []
    for _ in range(4):
        run_crawl_cycle()
        sites.append(get_known_hosts()["b.example"])
        advance_clock(DAY + 1)
    assert (sites[0], sites[-1]) == ("", "b.example")


def test_named_hosts_may_repeat_their_names_in_links_but_not_in_titles(site, settings):
    settings.ALLOWED_HOSTS = ["a.example", "b.example"]
    site["/"] = lambda request: build_html("Home", request.build_absolute_uri("/a/"))
    assert resolve_sites(["b.example"]) == {"b.example": ""}
    settings.ALLOWED_HOSTS = ["a.example", "c.example"]
    site["/"] = lambda request: build_html(f"Home of {request.get_host()}")
    assert resolve_sites(["c.example"]) == {"c.example": "c.example"}


def test_concrete_host_is_the_main_site_before_a_pattern(site, settings):
    settings.ALLOWED_HOSTS = [".paas.example", "real.example"]
    site["//real.example/"] = build_html("Home")
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/"}


@pytest.mark.parametrize("allowed_hosts", ["*", ".example"])
def test_with_no_host_in_the_settings_the_main_site_is_found_in_traffic(
    site, settings, advance_clock, allowed_hosts
):
    settings.ALLOWED_HOSTS = [allowed_hosts]
    site["//real.example/"] = build_html("Home")
    for _ in range(2):
        assert resolve_sites(["real.example"]) == {"real.example": ""}
        run_crawl_cycle()
        assert get_recommendable_paths() == {"/"}
        advance_clock(2 * DAY)


def test_links_that_name_the_real_host_count_once_it_is_seen(site, settings):
    settings.ALLOWED_HOSTS = ["*"]
    site.update({"/": build_html("Home", "https://real.example/a/"), "/a/": build_html("A")})
    run_crawl_cycle()
    resolve_sites(["real.example"])
    recrawl_site()
    assert get_recommendable_paths() == {"/", "/a/"}
