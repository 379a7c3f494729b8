import time

import pytest
from django.http import HttpResponse

from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.health.catalogue import check_catalogue
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page
from tests.catalogue import urls


def build_links(*paths):
    return "".join(f'<a href="{path}">link</a>' for path in paths)


def build_html(title, *links, head="", body="", lang="en"):
    return (
        f'<html lang="{lang}"><head><title>{title}</title>{head}</head>'
        f"<body><main><p>About {title}.</p>{build_links(*links)}</main>{body}</body></html>"
    )


def make_status_view(status_code, **headers):
    return lambda request: HttpResponse(build_html("Status"), status=status_code, headers=headers)


def build_sitemap(*paths, entry="url"):
    entries = "".join(f"<{entry}><loc>http://example.com{path}</loc></{entry}>" for path in paths)
    return f'<?xml version="1.0"?><set xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</set>'


def get_recommendable_paths(site=""):
    return set(
        Page.objects.filter(site=site, status__in=RECOMMENDABLE_STATUSES).values_list("path", flat=True)
    )


def get_page(path, site=""):
    return Page.objects.get(site=site, path=path)


def get_requested_paths():
    return [request.get_full_path() for request in urls.REQUESTS]


def recrawl_site():
    return run_crawl_cycle(again=True)


@pytest.fixture
def site(db, settings):
    """Return the dict that maps a path, "//host/path" or "*" to its HTML or view."""
    settings.ROOT_URLCONF = urls.__name__
    urls.PAGES.clear()
    urls.REQUESTS.clear()
    return urls.PAGES


@pytest.fixture
def advance_clock(monkeypatch):
    """Return a function that advances `time.time` by a number of seconds."""
    real_time, offsets = time.time, []
    monkeypatch.setattr(time, "time", lambda: real_time() + sum(offsets))
    return offsets.append


def get_findings():
    """Return the status report's findings about the catalogue, by key."""
    return {finding.key: finding for finding in check_catalogue({})}


def add_articles(site, count, view=None):
    """Link `count` articles from the home page, and return all the paths."""
    paths = [f"/articles/{number}/" for number in range(count)]
    site.update({path: view or build_html(path) for path in paths})
    site["/"] = build_html("Home", *paths)
    return {"/", *paths}
