"""The overview says "Everything is working" only when visitors get links."""

import time

import pytest

from demo_site.servers import wait_until
from recommender.models.overrides import Block
from recommender.models.runs import TaskLease
from recommender.models.state import State
from recommender.pipeline import manual_runs, results, scheduler
from tests.browsers import AGENT
from tests.dashboard.conftest import DASHBOARD_URL, download_csv, get_text, mine_site
from tests.dashboard.tagged_site import BREAD

HEALTHY_MESSAGE = "Everything is working"


def get_overview(client):
    return get_text(client.get(DASHBOARD_URL))


def test_working_site_has_a_next_step(site_pages, admin_client):
    mine_site()
    assert f"{HEALTHY_MESSAGE} Next:" in get_overview(admin_client).replace("workingNext", "working Next")


def test_missing_tag_is_reported_until_a_page_renders_one(site_pages, admin_client, client):
    for page in site_pages.values():
        page.tag = ""
    mine_site()
    assert "No page shows a recommendation list" in (text := get_overview(admin_client))
    assert HEALTHY_MESSAGE not in text
    site_pages["/about/"].tag = "{% recommendations %}"
    client.get("/about/", headers={"user-agent": AGENT})
    assert HEALTHY_MESSAGE in get_overview(admin_client)


def test_site_that_uses_only_the_json_endpoint_is_working(site_pages, admin_client, client):
    for page in site_pages.values():
        page.tag = ""
    mine_site()
    client.post(
        "/recommender/links/",
        {"path": "/about/", "count": 2},
        "application/json",
        headers={"user-agent": AGENT},
    )
    client.get("/about/", headers={"user-agent": AGENT})
    assert HEALTHY_MESSAGE in get_overview(admin_client)


def test_block_that_removes_every_link_is_named(site_pages, admin_client):
    mine_site()
    Block.objects.bulk_create([Block(pattern="/about/"), Block(pattern="/*")])
    State.invalidate_caches()
    assert "have no links. The widest block is /*" in get_overview(admin_client)


def test_tag_arguments_that_leave_no_link_are_reported(site_pages, admin_client):
    for page in site_pages.values():
        page.tag = '{% recommendations within="/braed/" %}'
    Block.objects.create(pattern="/bread/rye/")
    mine_site()
    assert "Check the tag's arguments" in get_overview(admin_client)


def test_pages_that_answer_500_are_reported(site_pages, admin_client):
    for path in BREAD[:3]:
        site_pages[path].status = 500
    mine_site()
    assert HEALTHY_MESSAGE not in (text := get_overview(admin_client))
    assert "500" in text


def test_project_without_a_home_page_is_told_to_add_one_or_a_sitemap(site_pages, admin_client):
    del site_pages["/"]
    scheduler.run_collection()
    assert "sitemap" in (text := get_overview(admin_client))
    assert "SITE_URL" not in text


@pytest.mark.django_db(transaction=True)
def test_manual_run_does_not_satisfy_the_worker_check(site_pages, admin_client):
    admin_client.post(f"{DASHBOARD_URL}mine/")
    wait_until(TaskLease.objects.filter(name=manual_runs.LEASE_NAME, holder="").exclude(finished=None).exists)
    assert results.get_published_run()
    assert "No worker is running" in get_overview(admin_client)
    scheduler.run_collection()
    assert "No worker" not in get_overview(admin_client)


def test_stale_mining_request_does_not_hide_the_button(admin_client):
    TaskLease.objects.upsert("mine", requested=time.time())
    assert "Waiting for a worker" in (text := get_overview(admin_client))
    assert "Mine now" in text
    TaskLease.objects.upsert("mine", requested=time.time() - manual_runs.PICKUP_SECONDS - 1)
    assert "Waiting for a worker" not in get_overview(admin_client)
    assert admin_client.get(f"{DASHBOARD_URL}progress/").json() == {"running": None}


def test_visit_counts_add_up_to_the_stored_visits(site_pages, admin_client):
    mine_site({"/bread/loaf/ /bread/rye/": 7, "/landing/ /bread/rye/": 3, "/about/": 2})
    assert "Visits12 on record: 10 of two or more pages, 2 of one" in get_overview(admin_client)
    url = f"{DASHBOARD_URL}diagnostics/"
    assert [row[1] for row in download_csv(admin_client, url, "visits")[1:]] == ["7", "3", "0", "10"]
    assert "rules in 10 visits" in get_text(admin_client.get(url))
