"""Trusted pages, withdrawals, allow overrides, titles and navigation."""

import pytest

from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.crawler.on_demand import allow_page, crawl_address
from recommender.catalogue.extraction import titles
from recommender.catalogue.pages import get_or_create_page_ids, request_recrawl, restore, withdraw
from recommender.catalogue.status import explain_exclusion
from recommender.models.pages import Page
from recommender.models.state import State
from tests.catalogue.conftest import (
    build_html,
    build_links,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
    make_status_view,
    recrawl_site,
)


def test_trusted_paths_are_recommendable_at_once_and_never_requested(site, configure):
    configure(TRUSTED=["^/"], EXCLUDE=["^/m/no/"])
    get_or_create_page_ids("", ["/", "/m/a/", "/m/no/"], imported=True)
    assert get_recommendable_paths() == {"/", "/m/a/"}
    recrawl_site()
    assert get_recommendable_paths() == {"/", "/m/a/"}
    assert "/m/a/" not in get_requested_paths()


def test_restricted_trusted_path_is_recommendable_once_visited(site, configure):
    configure(TRUSTED=["^/"])
    run_crawl_cycle()
    assert get_recommendable_paths() == set()
    get_or_create_page_ids("", ["/"], imported=True)
    assert get_recommendable_paths() == {"/"}


def test_changes_to_trusted_and_exclude_take_effect_in_the_next_cycle(site, configure):
    site.update({"/": build_html("Home", "/a/"), "/a/": build_html("A", "/b/"), "/b/": build_html("B")})
    get_or_create_page_ids("", ["/m/"])
    for keys, expected in [
        ({"TRUSTED": [], "EXCLUDE": ["^/a/"]}, {"/"}),
        ({"TRUSTED": ["^/m/"], "EXCLUDE": []}, {"/", "/a/", "/b/", "/m/"}),
        ({"TRUSTED": ["^/m/"], "EXCLUDE": ["^/[am]/"]}, {"/"}),
        ({"TRUSTED": [], "EXCLUDE": []}, {"/", "/a/", "/b/"}),
    ]:
        configure(**keys)
        run_crawl_cycle()
        assert get_recommendable_paths() == expected


def test_trusted_page_is_hidden_when_the_crawler_finds_it_deleted(site, configure):
    configure(TRUSTED=["^/"])
    site.update(
        {
            "/": build_html("Home", "/a/", "/m/", "/typo/"),
            "/a/": build_html("A"),
            "/m/": make_status_view(403),
        }
    )
    run_crawl_cycle()
    del site["/a/"]
    recrawl_site()
    assert get_recommendable_paths() == {"/", "/m/"}


def test_hook_gives_titles_and_denies_pages(site, configure, caplog):
    titles_by_path = {"/m/café/": " The\ncafé ", "/m/b/": "B"}
    configure(
        TRUSTED=["^/m/"],
        TRUSTED_TITLE=lambda path: titles_by_path[path] if "broken" in path else titles_by_path.get(path),
    )
    get_or_create_page_ids("", ["/m/caf%C3%A9/", "/m/b/", "/m/invented/", "/m/broken/"])
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/m/caf%C3%A9/", "/m/b/", "/m/broken/"}
    assert get_page("/m/caf%C3%A9/").title == "The café"
    assert "KeyError" in caplog.text
    assert "broken" not in caplog.text
    del titles_by_path["/m/b/"]
    request_recrawl("", "/m/b/")
    run_crawl_cycle()
    assert "/m/b/" not in get_recommendable_paths()


def test_reported_path_is_trusted_only_if_the_hook_knows_it(site, configure):
    configure(TRUSTED=["^/m/"])
    assert get_or_create_page_ids("", [], ["/m/real/", "/m/fake/"]) == {}
    configure(TRUSTED_TITLE={"/m/real/": "Real", "/other/": "Other"}.get)
    assert (
        get_or_create_page_ids("", [], ["/m/real/", "/m/fake/", "/other/"]).keys()
        == get_recommendable_paths()
        == {"/m/real/"}
    )


@pytest.mark.parametrize(
    "raw_value",
    ["/café/", "/caf%c3%a9", " café/ ", "https://www.example.com/café/?utm_source=x#top", "example.com/café"],
)
def test_withdrawal_is_immediate_and_persists_after_a_crawl(site, settings, raw_value):
    settings.ALLOWED_HOSTS = [".example.com"]
    site.update(
        {"/": build_html("Home", "/café/"), "/café/": build_html("Café", "/b/"), "/b/": build_html("B")}
    )
    run_crawl_cycle()
    version = State.load().version
    withdraw(raw_value)
    assert get_recommendable_paths() == {"/", "/b/"}
    assert State.load().version != version
    recrawl_site()
    assert get_recommendable_paths() == {"/", "/b/"}
    assert "withdrawn" in explain_exclusion(get_page("/caf%C3%A9/"))
    restore(raw_value)
    assert "/caf%C3%A9/" in get_recommendable_paths()


@pytest.mark.parametrize("status_code", [401, 403, 404, 503])
def test_site_wide_failure_erases_no_editor_decision(site, status_code):
    withdraw("/a")
    pages = {"/": build_html("Home", "/a/"), "/a/": build_html("A"), "/orphan/": build_html("Orphan")}
    site.update(pages)
    assert allow_page(crawl_address("/orphan/", ""))
    for responses in pages, dict.fromkeys(pages, make_status_view(status_code)), pages:
        site.update(responses)
        recrawl_site()
    assert get_recommendable_paths() == {"/", "/orphan/"}


def test_withdrawal_covers_a_future_page_although_its_other_spelling_was_visited(site):
    get_or_create_page_ids("", ["/a"])
    withdraw("/a/")
    site.update({"/": build_html("Home", "/a/"), "/a/": build_html("A")})
    run_crawl_cycle()
    assert get_recommendable_paths() == {"/"}


def test_withdrawal_during_a_crawl_is_not_overwritten(site):
    site.update({"/": build_html("Home", "/a/"), "/a/": build_html("A")})
    run_crawl_cycle(on_progress=lambda count: withdraw("/a/"))
    assert "/a/" in get_requested_paths()
    assert get_recommendable_paths() == {"/"}


@pytest.mark.parametrize("raw_value", ["", "/a/../b/", "/" + "a" * 5000])
def test_withdraw_rejects_an_invalid_path(site, raw_value):
    with pytest.raises(ValueError, match="path"):
        withdraw(raw_value)


def test_editor_can_allow_a_page_until_it_goes_behind_a_login(site):
    site.update(
        {
            "/": build_html("Home", "/dead/"),
            "/orphan/": build_html("Orphan", "/behind/"),
            "/behind/": build_html("B"),
        }
    )
    get_or_create_page_ids("", ["/orphan/"])
    run_crawl_cycle()
    assert not allow_page(get_page("/dead/"))
    assert allow_page(get_page("/orphan/"))
    assert get_recommendable_paths() == {"/", "/orphan/"}
    run_crawl_cycle()
    assert (get_recommendable_paths(), get_page("/orphan/").title) == ({"/", "/orphan/"}, "Orphan")
    site["/orphan/"] = make_status_view(403)
    recrawl_site()
    assert get_recommendable_paths() == {"/"}


@pytest.mark.parametrize(
    ("raw_value", "expected"),
    [
        (["A | Shop - Best", "B - Big | Shop - Best", "Shop - Best"], ["A", "B - Big", "Shop"]),
        (["A | Shop -", "B | Shop -", "| Shop -"], ["A", "B", "H"]),
        (
            ["A | Blog | Site", "B | Blog | Site", "Blog | Site", "C | Site"],
            ["A | Blog", "B | Blog", "Blog", "C"],
        ),
        (["A|Site", "B|Site"], ["A", "B"]),
        (["Lesson - 1", "Lesson - 2", "Home"], ["Lesson - 1", "Lesson - 2", "Home"]),
        (["Site » A", "Site » B", "Site"], ["A", "B", "Site"]),
        (["Tides - a guide", "Knots", "Rope - how"], ["Tides - a guide", "Knots", "Rope - how"]),
        (["Site", "Site", "Site", ""], ["Site", "Site", "Site", "H"]),
    ],
)
def test_site_name_is_stripped_from_titles(raw_value, expected):
    assert (
        list(titles.clean_titles({n: (title, "H") for n, title in enumerate(raw_value)}).values()) == expected
    )


def get_navigation_paths():
    return set(Page.objects.filter(navigation=True).values_list("path", flat=True))


def build_menu(*paths):
    return f"<nav>{build_links(*paths)}</nav>"


def test_links_on_every_page_are_navigation(site):
    articles = [f"/{n}/" for n in range(8)]
    site["*"] = build_html("Any", body=build_menu("/", "/basket/", "/about/"))
    site["/"] = build_html("Home", *articles, body=build_menu("/basket/", "/about/"))
    run_crawl_cycle()
    assert get_navigation_paths() == {"/", "/basket/", "/about/"}


def test_small_site_whose_menu_holds_every_page_keeps_its_pages(site):
    site["*"] = build_html("Any", body=build_menu("/", "/basket/", *(f"/{n}/" for n in range(8))))
    run_crawl_cycle()
    assert get_navigation_paths() == {"/basket/"}
