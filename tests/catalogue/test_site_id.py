"""Projects with different SITE_IDs share one database."""

import pytest
from django.core.management import call_command

from recommender import explain, recommend_for, withdraw
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.hosts import resolve_sites
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.url_normalization import qualify_host
from tests.catalogue.conftest import (
    build_html,
    get_findings,
    get_recommendable_paths,
)


@pytest.fixture
def use_site(site, settings):
    """Return a function that switches to the settings file of a SITE_ID."""

    def use_site(site_id):
        settings.SITE_ID, settings.ALLOWED_HOSTS = site_id, [f"site{site_id}.example"]

    site["/"] = lambda request: build_html(
        f"Home {settings.SITE_ID}", f"/only-{settings.SITE_ID}/", "/about/"
    )
    site["/about/"] = lambda request: build_html(f"About {settings.SITE_ID}")
    site.update({f"/only-{site_id}/": build_html(f"Only {site_id}") for site_id in (3, 4)})
    return use_site


def get_titles():
    return {link.title for link in recommend_for(["/"], count=50)}


def test_each_site_recommends_its_own_pages(use_site):
    use_site(3)
    call_command("recommender_mine", verbosity=0)
    use_site(4)
    assert (get_titles(), get_findings()["site_id"].level) == (set(), "error")
    call_command("recommender_mine", verbosity=0)
    assert get_titles() == {"Only 4", "About 4"}
    assert explain(["/"], "/only-4/").shares
    withdraw("/about/")
    assert get_titles() == {"Only 4"}
    use_site(3)
    call_command("recommender_mine", verbosity=0)
    assert get_titles() == {"Only 3", "About 3"}


def test_any_worker_collects_a_visit_for_the_site_that_recorded_it(use_site, configure):
    hosts = []
    for site_id in 3, 4:
        use_site(site_id)
        run_crawl_cycle()
        hosts.append(qualify_host(f"site{site_id}.example"))
    for site_id in 3, 4:
        use_site(site_id)
        assert resolve_sites(hosts) == dict(zip(hosts, ["", "site_4"], strict=True))
    configure(TRUSTED=["^/members/"])
    get_or_create_page_ids("", ["/members/a/"])
    assert "/members/a/" not in get_recommendable_paths()
