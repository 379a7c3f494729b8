"""Real Wagtail, django CMS and Oscar sites, each built, browsed and edited in a process of its own."""

import json

from demo_site.servers import find_program
from tests.conftest import ROOT, run_python, skip_if_missing

ARTICLES = {f"/blog/{slug}/": slug.title() for slug in ("tides", "knots", "kelp", "crabs", "gulls", "dunes")}
CLUB = {"/club/": "Club", "/club/minutes/": "Minutes"}


def run_scenario(module, directory):
    return json.loads(run_python("-m", f"tests.integrations.{module}", directory, cwd=ROOT))


def test_wagtail(tmp_path):
    results = run_scenario("wagtail_site", tmp_path)
    # No draft, preview title, password page, group page or menu link.
    start = ARTICLES | CLUB | {"/blog/": "Blog"}
    assert results["start"] == start
    assert next(iter(results["on_tides"].items())) == ("/blog/knots/", "Knots")
    assert list(results["on_preview"]) == list(results["on_knots"])
    assert results["objects"][0] == ["/blog/knots/", "knots", "knots"]
    assert len(results["objects"]) == 5
    assert "[/blog/knots/]" in results["page_urls"]
    assert not any(path.startswith("/cms/") for path in results["requested"])

    def get_removed_paths(step):
        assert results[step].items() <= start.items()
        return start.keys() - results[step].keys()

    assert get_removed_paths("unpublished") == {"/blog/kelp/"}
    assert get_removed_paths("restricted") == CLUB.keys()
    assert get_removed_paths("republished") == get_removed_paths("unrestricted") == set()
    assert get_removed_paths("deleted") == {*CLUB, "/blog/crabs/"}
    # No cycle has run since these moved, and one of them went under a private page.
    moved = {"/about/knots/": "Knots", "/blog/seagulls/": "Gulls"}
    assert results["moved"] == moved | {"/blog/": "Blog", "/blog/tides/": "Tides", "/blog/dunes/": "Dunes"}
    assert next(iter(results["on_tides_moved"])) == "/about/knots/"
    assert results["next_minute"] == results["later"] == results["moved"] | {"/blog/draft/": "Draft"}
    assert results["merged"] == {"/blog/knots/": "/about/knots/", "/blog/gulls/": "/blog/seagulls/"}
    assert next(iter(results["on_tides_later"])) == "/about/knots/"
    restricted_paths = set(results["aliased"]) - set(results["alias_restricted"])
    assert restricted_paths == {"/blog/dunes/", "/sands/", "/sands/marram/"}
    assert "/imported/" in results["reimported"]
    assert "/journal/tides/" not in results["parent_renamed"]
    assert "/journal/seagulls/" in results["parent_renamed"]
    assert results["renditions"] == [[1, 1], [1, 1]]
    assert results["live_without_our_tables"] is False


def test_django_cms(tmp_path):
    results = run_scenario("django_cms_site", tmp_path)
    # No draft, page that needs a login, or menu link.
    start = ARTICLES | CLUB | {"/blog/": "Blog"}
    assert results["start"] == start
    assert results["objects"] == ["Page"] * 4 + ["PageUrl"]
    assert results["drafted"] == start
    assert results["published"] == start | {"/blog/tides/": "Spring tides", "/blog/draft/": "Draft"}
    assert results["published"].keys() - results["unpublished"].keys() == {"/blog/kelp/"}
    assert results["unpublished"].keys() - results["restricted"].keys() == CLUB.keys()
    assert results["unrestricted"] == results["unpublished"]
    assert results["moved"].keys() ^ results["unrestricted"].keys() == {"/blog/knots/", "/club/knots/"}


def test_oscar(tmp_path):
    results = run_scenario("oscar_shop", tmp_path)
    products = {url: title for title, url in results["urls"].items() if title != "Prototype"}
    assert results["start"] == products
    assert next(iter(results["on_anchor"].values())) == "Dinghy"
    assert set(results["private"]) <= set(results["recorded"])
    assert not set(results["secret"]) & set(results["recorded"] + results["requested"])
    assert results["view_counts"][0] == results["view_counts"][1] > 0
    assert not set(results["private"]) & set(results["requested"])
    assert set(results["hidden"].values()) == set(products.values()) - {"Dinghy"}


def test_oscar_checkout_in_chromium(tmp_path):
    with skip_if_missing():
        find_program("chromium", "chromium")
    results = run_scenario("oscar_checkout", tmp_path)
    assert results["first_import"].startswith("Stored 5 orders.")
    # The variant's orders count for Jacket. Sold out is bought with it most often, but is not available.
    assert results["basket_heading"] == "Frequently bought together"
    assert results["basket_titles"] == ["Jacket"]
    assert results["basket_prices"] == ["£30.00"]
    assert set(results["card_titles"]) == {"Buoy", "Jacket"}
    assert results["attributed_row"] == ["order", "1", "12.00", "1", "12.00"]
    assert results["second_import"].startswith("Stored 0 orders. Skipped 6 ")
    assert "Sold out" in results["titles_after_restock"]
    # The products, their variants, and the stock records of each of those two.
    assert results["cards"] == {"count": 4, "query_count": 4}
    # The first is the unknown path, which is masked.
    assert results["variant_order"][1:] == ["/catalogue/anchor", "/catalogue/jacket"]
    # The first project has stored these orders too, and its own worker has not checked the stock yet.
    assert results["second_project"]["import"].startswith("Stored 2 orders. Skipped 0 ")
    assert results["second_project"]["availability"] == {"": True, "site_2": False}
