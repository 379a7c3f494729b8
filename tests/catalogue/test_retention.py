"""Purging, and the limits on the catalogue's size."""

import itertools

import pytest

from recommender.catalogue import bulk, pages
from recommender.catalogue.crawler import frontier
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.pages import PageLimitError, get_or_create_page_ids
from recommender.models.pages import LinkSource, Page, PurgedPattern
from recommender.time_units import DAY
from tests.catalogue.conftest import build_html, build_sitemap, get_recommendable_paths, make_status_view


def get_stored_paths():
    return set(Page.objects.values_list("path", flat=True))


@pytest.fixture
def run_daily_cycles(advance_clock):
    def run_daily_cycles(count, **options):
        for _ in range(count):
            advance_clock(DAY + 1)
            run_crawl_cycle(**options)

    return run_daily_cycles


def test_unreachable_paths_are_purged_after_a_week_of_healthy_cycles(site, run_daily_cycles, configure):
    configure(TRUSTED=["^/m/"])
    site.update(
        {
            "/": build_html("Home", "/was/", "/locked/"),
            "/was/": build_html("Was"),
            "/locked/": make_status_view(403),
        }
    )
    run_crawl_cycle()
    site["/"] = build_html("Home", "/locked/")
    get_or_create_page_ids("", ["/lists/one/", "/lists/two/", "/orphan/", "/m/"])
    run_daily_cycles(6)
    get_or_create_page_ids("", ["/late/"])
    assert "/orphan/" in get_stored_paths()
    run_daily_cycles(1)
    assert get_stored_paths() == {"/", "/was/", "/locked/", "/m/", "/late/"}
    assert dict(PurgedPattern.objects.values_list("pattern", "count")) == {"/lists/<slug:name>/": 2, "/": 1}


def test_site_with_only_a_sitemap_is_purged(site, run_daily_cycles):
    site.update({"/sitemap.xml": build_sitemap("/a/"), "/a/": build_html("A")})
    run_crawl_cycle()
    get_or_create_page_ids("", ["/lists/one/"])
    run_daily_cycles(8)
    assert get_stored_paths() == {"/", "/a/"}


def test_formerly_recommendable_pages_are_kept_while_visits_refer_to_them(site, run_daily_cycles, configure):
    configure(TRUSTED=["^/m/"], WINDOW_DAYS=8)
    site.update({"/": build_html("Home", "/a/", "/b/"), "*": build_html("Any")})
    run_crawl_cycle()
    site["/"] = build_html("Home")
    get_or_create_page_ids("", ["/m/a/", "/m/b/"])
    Page.objects.filter(path__endswith="/a/").update(visits=1)
    run_daily_cycles(10)
    assert get_stored_paths() == {"/", "/a/", "/m/a/"}


@pytest.mark.parametrize("failing_path", ["/", "/robots.txt", "/sitemap.xml", "/hub/", None])
def test_failed_or_incomplete_cycles_purge_nothing(site, run_daily_cycles, failing_path):
    site.update(
        {"/": build_html("Home", "/hub/"), "/sitemap.xml": build_sitemap("/"), "/hub/": build_html("Hub")}
    )
    run_crawl_cycle()
    get_or_create_page_ids("", ["/orphan/"])
    site[failing_path] = make_status_view(503)
    run_daily_cycles(9, seconds=20 if failing_path else 0)
    assert "/orphan/" in get_stored_paths()


def test_live_traffic_is_bounded_and_an_import_is_atomic(site, monkeypatch, configure):
    configure(TRUSTED=["^/m/"])
    for name, limit in (("MAX_UNREACHABLE_PAGES", 10), ("MAX_TRUSTED_PAGES", 20), ("MAX_PAGES", 3100)):
        monkeypatch.setattr(pages, name, limit)
    for batch in range(3):
        get_or_create_page_ids("", [f"{section}{batch}/{n}" for n in range(15) for section in ("/", "/m/")])
    assert Page.objects.count() == 30
    imported_paths = [f"/real/{n}" for n in range(3000)]
    ids = get_or_create_page_ids("", imported_paths, imported=True)
    assert len(ids) == 3000
    assert (
        ids
        == get_or_create_page_ids("", imported_paths)
        == dict(Page.objects.filter(path__in=imported_paths).values_list("path", "id"))
    )
    with pytest.raises(PageLimitError, match="3,100"):
        get_or_create_page_ids("", [f"/more/{n}" for n in range(100)], imported=True)


def test_path_that_another_process_just_added_keeps_its_row(db):
    existing_page = Page.objects.create(path="/a/")
    assert bulk.insert_pages("", (), {"/a/": (), "/b/": ()}) == {
        "/a/": existing_page.pk,
        "/b/": Page.objects.last().pk,
    }


def test_crawler_trap_leaves_capacity_for_real_pages(site, monkeypatch):
    monkeypatch.setattr(frontier, "MAX_DEEP_PAGES", 30)
    counter = itertools.count()
    site["/"] = build_html("Home", "/trap/")
    site["*"] = lambda request: build_html("Trap", *(f"/trap/{next(counter)}/" for _ in range(3)))
    run_crawl_cycle()
    assert Page.objects.count() == 1 + 1 + 3 + 9 + 30 // 2
    site.update({"/": build_html("Home", "/real/"), "/real/": build_html("Real")})
    run_crawl_cycle(again=True)
    assert get_recommendable_paths() == {"/", "/real/"}


def test_endless_link_chains_are_bounded(site, monkeypatch):
    monkeypatch.setattr(frontier, "MAX_DEPTH", 12)
    site["/"] = build_html("Home", "/a/", "/0")
    site["*"] = lambda request: build_html(
        "Any", f"/{int(request.path[1:]) + 1}" if request.path[1:].isdigit() else "a/"
    )
    run_crawl_cycle()
    assert get_stored_paths() == {"/", "/a/", "/a/a/", "/a/a/a/", *(f"/{n}" for n in range(12))}


@pytest.mark.parametrize(("last_page_number", "source_count"), [(3, 4), (10**9, 15)])
def test_endless_pagination_is_bounded(site, monkeypatch, last_page_number, source_count):
    def serve_index(request):
        number = int(request.GET.get("page", 1))
        return build_html(
            "Home", f"?page={number + 1}", *([f"/item/{number}/"] if number <= last_page_number else [])
        )

    monkeypatch.setattr(frontier, "MAX_INDEX_PAGES", 15)
    site.update({"/": serve_index, "*": build_html("Item")})
    run_crawl_cycle()
    assert LinkSource.objects.filter(index_path="/").count() == source_count
    assert "/item/3/" in get_recommendable_paths()
