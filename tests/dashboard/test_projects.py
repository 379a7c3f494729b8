"""Projects with different SITE_IDs share one database, and each has its own dashboard."""

import time

import pytest

from recommender.analytics.aggregation import aggregate_visits
from recommender.capture.finished import Conversion, FinishedVisit, Step, store_visits
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.models.overrides import Block
from recommender.models.pages import Page
from recommender.models.state import State
from recommender.pipeline import scheduler
from tests.dashboard.conftest import (
    APP_INDEX_URL,
    DASHBOARD_URL,
    TAB_URLS,
    download_csv,
    fetch_all_text,
    get_link_urls,
)

SITES = {3: "", 4: "site_4"}


@pytest.fixture(autouse=True)
def _projects(db, settings, configure, _site):
    """Each project has 10 × SITE_ID visits, and its SITE_ID in each title."""
    configure(HOLDOUT=0.5, TRAIL_MIN_SUPPORT=0)
    for site_id, site in SITES.items():
        settings.SITE_ID = site_id
        run_crawl_cycle()
        target_id = Page.objects.get(site=site, path="/c/").id
        steps = [Step(time.time(), path) for path in ("/a/", "/c/", "/e/")]
        steps[0].shown, steps[0].clicked = [(target_id, 0, "next")], {target_id}
        conversions = [Conversion(time.time(), f"goal of project {site_id}")]
        visits = [FinishedVisit(site, steps, False, conversions=conversions)] * (10 * site_id)
        store_visits(visits)
        aggregate_visits(visits)
    for site_id, site in SITES.items():
        Page.objects.filter(site=site).update(title=f"Page of project {site_id}")
    scheduler.run_mining()


def test_reports_cover_only_the_current_project(settings, admin_client):
    for site_id, other_id in (3, 4), (4, 3):
        settings.SITE_ID = site_id
        page_id = Page.objects.get(site=SITES[other_id], path="/a/").id
        text = fetch_all_text(admin_client, [*TAB_URLS, f"{DASHBOARD_URL}try/?visit={page_id}"])
        assert f"of project {site_id}" in text
        assert f"of project {other_id}" not in text
        assert "A hidden page" not in text
        assert admin_client.get(f"{DASHBOARD_URL}pages/{page_id}/").status_code == 404
        assert admin_client.post(f"{DASHBOARD_URL}pages/{page_id}/allow/").status_code == 404
        for route, table in ("", "visits"), *(("proof/", key) for key in ("days", "lists", "holdout")):
            assert download_csv(admin_client, DASHBOARD_URL + route, table)[1][1] == str(10 * site_id)


def test_overrides_apply_only_to_the_project_that_added_them(settings, admin_client):
    Block.objects.create(pattern="/d/")
    State.invalidate_caches()
    admin_client.post(f"{APP_INDEX_URL}block/add/", {"pattern": "/c/"})
    admin_client.post(f"{APP_INDEX_URL}pin/add/", {"pattern": "*", "target": "/b/"})
    admin_client.post(f"{APP_INDEX_URL}typeoverride/add/", {"pattern": "/e/", "page_type": "form"})
    assert get_link_urls()[0] == "/b/"
    assert not {"/c/", "/d/", "/e/"} & set(get_link_urls())
    settings.SITE_ID = 3
    assert get_link_urls()[:2] == ["/c/", "/e/"]
    assert "/d/" not in get_link_urls()
    assert download_csv(admin_client, f"{DASHBOARD_URL}steering/", "blocks")[1:] == [["/d/", "1"]]
    assert admin_client.post(f"{APP_INDEX_URL}block/add/", {"pattern": "/c/"}).status_code == 302
