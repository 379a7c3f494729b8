"""The dashboard against what Chromium gets as a visitor, and with real workers and outages."""

import json
import os
import sys

import pytest
from celery import Celery
from django.db import connection
from playwright.sync_api import expect

from demo_site.servers import Server, find_free_port, wait_until
from recommender.capture import backends
from recommender.models.overrides import Pin
from recommender.models.pages import Page
from recommender.models.state import State
from recommender.pipeline import manual_runs, scheduler, status
from tests.browsers import AGENT
from tests.conftest import ROOT
from tests.dashboard.conftest import DASHBOARD_URL, count_live_clicks, download_csv, get_report_url, mine_site
from tests.serving.proxies import create_varnish

pytestmark = pytest.mark.django_db(transaction=True)
expect.set_options(timeout=30_000)


@pytest.fixture
def open_visitor_tab(chromium, live_server):
    return lambda: chromium.new_context(base_url=live_server.url, user_agent=AGENT).new_page()


def get_shown_titles(tab):
    return tab.locator(".recommendations a").all_inner_texts()


def test_try_it_shows_what_a_browser_gets(site_pages, page, open_visitor_tab):
    site_pages["/coast/tides/"].tag += '{% recommendations count=2 within="/bread/" %}{% trail %}'
    mine_site()
    visitor, page_ids, list_lengths = open_visitor_tab(), [], []
    for path in "/bread/", "/bread/loaf/", "/about/", "/coast/", "/coast/tides/", "/coast/kelp/":
        visitor.goto(path, referer=visitor.url if page_ids else None, wait_until="networkidle")
        page_ids.append(str(Page.objects.get(path=path).id))
        page.goto(f"{DASHBOARD_URL}try/?visit={'-'.join(page_ids)}")
        assert page.locator(".rec-links a").all_inner_texts() == get_shown_titles(visitor), path
        list_lengths.append(len(get_shown_titles(visitor)))
    assert list_lengths[:4] == [1, 2, 0, 1]
    assert list_lengths[4] > 3


def test_pin_states_match_what_a_browser_gets(site_pages, admin_client, open_visitor_tab):
    mine_site()
    for pattern, target in (
        ("*", "/about/"),
        ("*", "/coast/kelp/"),
        ("/coast/", "/bread/rye/"),
        ("/x*", "/coast/"),
    ):
        Pin.objects.create(pattern=pattern, target=target)
    State.invalidate_caches()
    shown_paths = {}
    for path in site_pages:
        (visitor := open_visitor_tab()).goto(path)
        shown_paths[path] = visitor.locator(".recommendations a").evaluate_all(
            "links => links.map(link => link.pathname)"
        )
        visitor.context.close()
    states = {}
    for pin in Pin.objects.exclude(pattern="/x*"):
        for _title, path, text in download_csv(
            admin_client, f"{DASHBOARD_URL}steering/pins/{pin.pk}/", "placements"
        )[1:]:
            assert text.startswith("Showing") == (pin.target in shown_paths[path]), (pin, path)
            states[path, pin.target] = text
    assert (
        states.items()
        >= {
            ("/coast/tides/", "/coast/kelp/"): "Showing at position 2",
            ("/coast/kelp/", "/coast/kelp/"): "Never shown on the pinned page itself",
            ("/bread/rye/", "/coast/kelp/"): "Outside the list's within",
            ("/about/", "/coast/kelp/"): "No list on the page",
            ("/coast/", "/about/"): "In the list's exclude",
            ("/coast/", "/bread/rye/"): "Earlier pins fill the list's count",
        }.items()
    )
    summaries = [row[-1] for row in download_csv(admin_client, f"{DASHBOARD_URL}steering/", "pins")[1:]]
    assert summaries[:2] == [
        "No known page matches its pattern.",
        "Not showing. Earlier pins fill the list's count (1 page).",
    ]
    assert summaries[2].startswith("Showing on 3 of 11 pages. Outside the list's within (5 pages).")


def test_mine_now_recrawls_and_mines_through_celery(site_pages, page, redis_url, monkeypatch):
    site_pages["/coast/kelp/"].headers = {"X-Robots-Tag": "noindex"}
    mine_site()
    page.goto(get_report_url("/coast/kelp/"))
    expect(page.locator("#status")).to_contain_text("noindex")
    # Only the worker's copy of the site has the page without the header.
    database = {key: connection.settings_dict[key] for key in ("ENGINE", "NAME", "HOST", "PORT", "USER")}
    worker_settings = json.dumps({"DATABASES": {"default": database}, "CELERY_BROKER_URL": redis_url})
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "tests.dashboard.worker_settings",
        "PROJECT_SETTINGS": worker_settings,
    }
    command = [sys.executable, "-m", "celery", "-A", "tests.pipeline.project.celery", "worker", "--pool=solo"]
    command += ["--without-mingle", "--without-gossip"]
    with Server(command, env=environment, cwd=ROOT), Celery(broker=redis_url, set_as_current=False) as app:
        monkeypatch.setattr(manual_runs, "current_app", app)
        app.send_task("recommender.tasks.collect")
        wait_until(status.get_celery_heartbeat)
        generation = State.load().generation
        page.goto(DASHBOARD_URL)
        page.get_by_role("button", name="Mine now").click()
        wait_until(lambda: State.load().generation > generation)
        expect(page.get_by_role("progressbar")).to_have_count(0)
        expect(page.locator("#status")).to_contain_text("Everything is working")
    page.goto(get_report_url("/coast/kelp/"))
    expect(page.locator("#status")).to_contain_text("This page may be recommended")


def test_overview_names_redis_when_it_is_down(site_pages, page, configure):
    mine_site()
    configure(REDIS_URL=f"redis://127.0.0.1:{find_free_port()}/0")
    page.goto(DASHBOARD_URL)
    expect(page.locator("#status")).to_contain_text("Redis at 127.0.0.1")
    expect(page.locator(".rec-tiles strong").last).to_have_text("60")


def test_clicks_behind_varnish_reach_the_overview(site_pages, page, chromium, live_server, configure):
    site_pages["/bread/loaf/"].headers = {"Cache-Control": "public, s-maxage=600"}
    mine_site()
    with create_varnish(live_server.thread.port) as varnish:
        for click_count in 1, 2:
            with chromium.new_context(
                base_url=f"http://127.0.0.1:{varnish.port}", user_agent=AGENT
            ) as context:
                visitor = context.new_page()
                response = visitor.goto("/bread/loaf/", wait_until="networkidle")
                # Varnish gives two transaction ids for a hit.
                assert len(response.headers["x-varnish"].split()) == click_count
                visitor.locator(".recommendations a").first.click()
                wait_until(lambda expected=click_count: count_live_clicks() == expected)
    configure(VISIT_TIMEOUT=1)
    wait_until(lambda: scheduler.run_collection() == [] and not backends.get_backend().count_visits())
    page.goto(DASHBOARD_URL)
    expect(page.locator(".rec-tiles strong").first).to_have_text("2")
    expect(page.locator("#targets tbody tr")).to_have_count(1)
