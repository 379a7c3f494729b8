"""Each page and each action, in Chromium, under a strict CSP."""

import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from demo_site.servers import wait_until
from recommender.capture import backends
from recommender.models.analytics import ConversionTotal, PageTotal, PositionTotal
from recommender.models.runs import Run
from recommender.pipeline import scheduler
from tests.browsers import AGENT
from tests.dashboard.conftest import (
    APP_INDEX_URL,
    DASHBOARD_URL,
    TAB_URLS,
    count_live_clicks,
    get_link_urls,
    list_report_urls,
)
from tests.dashboard.site import PAGES, SCRIPT

pytestmark = pytest.mark.django_db(transaction=True)
expect.set_options(timeout=30_000)


def activate_control(page, name, role="button"):
    """Press Enter on the control with this `name` and `role`, and wait for the navigation."""
    with page.expect_navigation():
        page.locator("#content").get_by_role(role, name=name, exact=True).first.press("Enter")


def test_a_fresh_install_has_a_checklist_and_mines_in_the_background(page, monkeypatch):
    page.goto("/admin/")
    activate_control(page, "Recommender", "link")
    for message in "No worker has run", "No page view", "No page has been crawled yet":
        expect(page.locator("#status").get_by_text(message)).to_be_visible()
    for tab in "Pages", "Try it", "Journeys", "Link audit", "Pins and blocks", "Diagnostics", "Overview":
        activate_control(page, tab, "link")
        expect(page.locator("#content h1")).to_have_text(tab)
        expect(page.locator(".rec-empty").first).to_be_visible()

    # Block the run until the progress bar is visible, since it would otherwise finish first.
    progress_shown, run_mining = threading.Event(), scheduler.run_mining
    monkeypatch.setattr(
        scheduler, "run_mining", lambda **options: progress_shown.wait(60) and run_mining(**options)
    )
    activate_control(page, "Mine now")
    expect(page.get_by_role("progressbar")).to_be_visible()
    progress_shown.set()
    expect(page.get_by_role("progressbar")).to_have_count(0)
    expect(page.get_by_role("button", name="Mine now")).to_be_visible()
    assert Run.objects.get().counts["pages"] == 7


def test_every_page_fits_a_phone_and_follows_the_dark_theme(page_ids, page):
    page.set_viewport_size({"width": 360, "height": 700})
    for url in list_report_urls(page_ids):
        page.goto(url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, url
        assert page.title() != "owned"
    page.goto(APP_INDEX_URL)
    bar = page.locator(".rec-chart rect").first
    light_fill = bar.evaluate("bar => getComputedStyle(bar).fill")
    page.emulate_media(color_scheme="dark")
    expect(bar).not_to_have_css("fill", light_fill)


def test_large_value_stays_on_one_line_of_its_tile(page):
    ConversionTotal.objects.create(day=1, name="order", currency="JPY", conversions=9, value=194_040_000)
    page.goto(f"{DASHBOARD_URL}proof/")
    value = page.locator(".rec-tiles strong", has_text="194,040,000.00")
    count = page.locator(".rec-tiles strong").get_by_text("9", exact=True)
    for width in 360, 800, 1280:
        page.set_viewport_size({"width": width, "height": 700})
        assert value.bounding_box()["height"] == count.bounding_box()["height"], width


def test_page_trail_and_preview_reports(page_ids, page):
    page.goto(TAB_URLS[1])
    page.get_by_label("Title or address").fill("buoys")
    activate_control(page, "Search")
    activate_control(page, "Buoys", "link")
    expect(page.locator(".rec-flow a")).to_have_text(["Anchors", SCRIPT])
    with page.expect_download() as download:
        page.locator("#rules").get_by_text("Download CSV").click()
    assert "'=1+1,/d/" in Path(download.value.path()).read_text()

    activate_control(page, "Journeys", "link")
    page.get_by_label("Min. steps").fill("4")
    activate_control(page, "Filter")
    expect(page.locator("#trails tbody tr")).to_have_count(1)
    expect(page.locator(".rec-flow path")).to_have_count(4)

    activate_control(page, "Try it", "link")
    activate_control(page, "Anchors", "link")
    expect(page.locator(".rec-links a").first).to_have_text("Buoys")
    expect(page.locator(".rec-links .rec-bars dt").first).to_be_visible()
    activate_control(page, "Buoys", "link")
    expect(page.locator(".rec-visit li")).to_have_text(["Anchors", "Buoys"])
    expect(page.locator("#damped")).to_contain_text(SCRIPT)


def test_only_clicks_on_recommended_links_are_reported(page_ids, page, chromium, live_server, configure):
    configure(HOLDOUT=0)
    for model in PositionTotal, PageTotal:
        model.objects.all().delete()
    for is_recommendation in True, False:
        with chromium.new_context(base_url=live_server.url, user_agent=AGENT) as context:
            visitor = context.new_page()
            visitor.goto("/a/")
            link = visitor.locator(f"{'.recommendations' if is_recommendation else 'main'} a[href='/b/']")
            link.click()
            visitor.wait_for_url("**/b/")
            wait_until(lambda: count_live_clicks() == 1)
    configure(VISIT_TIMEOUT=1)
    wait_until(lambda: scheduler.run_collection() == [] and not backends.get_backend().count_visits())

    page.goto(f"{DASHBOARD_URL}proof/")
    expect(page.locator(".rec-tiles strong")).to_have_text(["12", "1", "8.3%"])
    expect(page.locator("#targets tr", has_text="Buoys").locator("td")).to_have_text(
        ["Buoys /b/", "2", "1", "50.0%"]
    )


def test_overview_tiles_stay_aligned_when_a_label_wraps(page_ids, page):
    page.goto(DASHBOARD_URL)
    page.locator(".rec-tiles dt").first.evaluate("label => label.append(' and more'.repeat(9))")
    assert len({figure.bounding_box()["y"] for figure in page.locator(".rec-tiles strong").all()}) == 1


def test_block_allow_pin_and_switch(page_ids, page, monkeypatch):
    page.goto(f"{DASHBOARD_URL}pages/{page_ids['b']}/")
    activate_control(page, "Block", "link")
    activate_control(page, "Save")
    assert "/b/" not in get_link_urls()

    monkeypatch.setitem(PAGES, "sale", ("Sale", "a"))
    activate_control(page, "Pages", "link")
    page.get_by_label("Title or address").fill("/sale/")
    activate_control(page, "Search")
    activate_control(page, "Crawl this address")
    report_url = page.url
    expect(page.locator(".rec-banner")).to_contain_text("No public page links to it")
    activate_control(page, "Allow this page")
    activate_control(page, "Pin", "link")
    page.get_by_label("On page or section").fill("*")
    activate_control(page, "Save")
    assert get_link_urls()[0] == "/sale/"
    page.goto(report_url)
    activate_control(page, "Stop allowing it")
    assert "/sale/" not in get_link_urls()

    activate_control(page, "Pins and blocks", "link")
    activate_control(page, "Switch off")
    assert get_link_urls() == []
    activate_control(page, "Switch on")
    assert get_link_urls() != []
    expect(page.locator("#history tbody tr")).to_have_count(7)
