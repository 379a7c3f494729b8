"""An editor crawls and allows one page."""

import pytest

from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.catalogue.crawler.on_demand import allow_page, crawl_address, crawl_page
from recommender.catalogue.status import can_allow, explain_exclusion
from tests.catalogue.conftest import (
    build_html,
    get_page,
    get_recommendable_paths,
    get_requested_paths,
    make_status_view,
    recrawl_site,
)


@pytest.mark.parametrize("head", ["", '<meta name="robots" content="noindex">'])
@pytest.mark.parametrize("robots", ["", "User-agent: *\nDisallow: /landing/"])
def test_allowed_page_has_its_title_at_once(site, head, robots):
    site.update(
        {"/": build_html("Home | Shore", "/a/"), "/a/": build_html("A | Shore"), "/robots.txt": robots}
    )
    site["/landing/"] = build_html("Landing | Shore", head=head)
    run_crawl_cycle()
    page = crawl_address("https://localhost/landing/?utm_source=x", "")
    assert "/landing/" not in get_recommendable_paths()
    assert allow_page(page)
    assert (page.status, page.title) == ("allowed", "Landing")
    recrawl_site()
    assert get_page("/landing/").status == "allowed"


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (make_status_view(500), "HTTP 500"),
        (make_status_view(200, **{"Content-Type": "application/json"}), "HTML"),
        (make_status_view(302, Location="/accounts/login/"), "login"),
        (make_status_view(302, Location="https://elsewhere.example/"), "redirects"),
    ],
)
def test_failed_request_cannot_be_allowed(site, failure, cause):
    site.update({"/": build_html("Home", "/it/"), "/it/": failure})
    run_crawl_cycle()
    page = get_page("/it/")
    assert not can_allow(page)
    assert not allow_page(page)
    assert get_recommendable_paths() == {"/"}
    assert cause in explain_exclusion(page)


def test_allowed_page_returns_after_a_404(site):
    site["/landing/"] = content = build_html("Landing")
    page = crawl_address("/landing/", "")
    assert page.title == "Landing"
    assert allow_page(page)
    del site["/landing/"]
    crawl_page(page)
    assert "does not exist" in explain_exclusion(page)
    site["/landing/"] = content
    assert allow_page(page)


def test_excluded_and_logout_addresses_are_not_requested(site, configure):
    configure(EXCLUDE=["^/internal/"])
    run_crawl_cycle()
    with pytest.raises(ValueError, match="EXCLUDE"):
        crawl_address("/internal/a/", "")
    assert not allow_page(crawl_address("/leave/", ""))
    assert not {"/internal/a/", "/leave/"} & set(get_requested_paths())
