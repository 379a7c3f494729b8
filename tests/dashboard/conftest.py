import csv
import html
import io
import re
import time
from urllib.parse import urljoin

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client
from django.utils.html import strip_tags

from recommender import recommend_for
from recommender.analytics.aggregation import aggregate_visits
from recommender.capture import log
from recommender.capture.finished import FinishedVisit, Step, store_visits
from recommender.catalogue.crawler.cycle import run_crawl_cycle
from recommender.models.pages import Page
from recommender.models.visits import LiveVisit
from recommender.pipeline import scheduler
from tests.dashboard import tagged_site

APP_INDEX_URL = "/admin/recommender/"
DASHBOARD_URL = f"{APP_INDEX_URL}dashboard/"
HIDDEN_PATH = "/drafts/unlisted/"
TAB_URLS = [
    APP_INDEX_URL,
    *(
        f"{DASHBOARD_URL}{tab}/"
        for tab in ("pages", "try", "trails", "audit", "steering", "proof", "diagnostics")
    ),
]


@pytest.fixture(autouse=True)
def _site(settings):
    settings.ROOT_URLCONF = "tests.dashboard.site"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.dashboard.site.add_strict_csp"]


@pytest.fixture
def page_ids(db, configure):
    """Crawl and mine site.py, and return page ids by name. No visit has the transition a to e."""
    configure(HOLDOUT=0.5, TRAIL_MIN_SUPPORT=0)
    run_crawl_cycle()
    ids_by_path = {page.path: page.id for page in Page.objects.all()}
    visit_counts = {"a b c d": 90, "a b": 30, "e a b": 20, "a b drafts/unlisted": 5, "b": 15}
    visits = [
        FinishedVisit(
            "", [Step(time.time(), f"/{name}/") for name in sequence.split()], held_out=number % 2 == 0
        )
        for sequence, count in visit_counts.items()
        for number in range(count)
    ]
    for number, visit in enumerate(visits[:20]):
        visit.steps[0].shown = [(ids_by_path["/c/"], 0, "next"), (ids_by_path["/d/"], 1, "popular")]
        visit.steps[0].clicked = {ids_by_path["/c/"]} if number < 5 else set()
    store_visits(visits)
    aggregate_visits(visits)
    scheduler.run_mining()
    return {page.path.strip("/"): page.id for page in Page.objects.all()}


def create_staff_client(*permissions):
    user = User.objects.create_user(f"staff{User.objects.count()}", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    client = Client()
    client.force_login(user)
    return client


def list_report_urls(page_ids):
    """Return a URL for each report, with parameters that make it non-empty."""
    pages = [f"{DASHBOARD_URL}pages/{page_ids[name]}/" for name in "bc"]
    return [
        *TAB_URLS,
        *pages,
        f"{DASHBOARD_URL}try/?visit={page_ids['a']}",
        f"{DASHBOARD_URL}try/?visit={page_ids['a']}-{page_ids['e']}",
    ]


def download_csv(client, url, table):
    response = client.get(f"{url}{'&' if '?' in url else '?'}csv={table}")
    assert response["Content-Type"] == "text/csv; charset=utf-8"
    return list(csv.reader(io.StringIO(response.content.decode("utf-8-sig"))))


def fetch_all_text(client, urls):
    """Return the concatenated bodies of `urls` and of the CSV files that they link to."""
    text = ""
    for url in urls:
        text += (page := client.get(url).text)
        for link in re.findall(r'href="([^"]*\bcsv=[^"]*)"', page):
            response = client.get(urljoin(url, html.unescape(link)))
            assert response["Content-Type"].startswith("text/csv")
            text += response.text
    return text


@pytest.fixture
def site_pages(db, settings, monkeypatch, _site):
    """Serve tagged_site.py. Return its pages, for a test to edit."""
    settings.ROOT_URLCONF = "tests.dashboard.tagged_site"
    monkeypatch.setattr(tagged_site, "pages", tagged_site.create_pages())
    return tagged_site.pages


def mine_site(visit_counts=None):
    """Store `visit_counts`, which maps space-separated paths to a visit count, and run a worker's cycle."""
    visit_counts = visit_counts or {
        "/bread/ /bread/loaf/ /bread/rye/": 30,
        "/bread/loaf/ /bread/spelt/ /coast/tides/": 10,
        "/coast/ /coast/tides/ /coast/kelp/ /coast/dunes/": 20,
    }
    assert scheduler.run_collection(recheck=True) == []
    visits = [
        FinishedVisit("", [Step(time.time(), path) for path in sequence.split()])
        for sequence, count in visit_counts.items()
        for _ in range(count)
    ]
    store_visits(visits)
    aggregate_visits(visits)
    scheduler.run_mining()


def get_report_url(path):
    return f"{DASHBOARD_URL}pages/{Page.objects.get(path=path).id}/"


def get_text(response):
    """Return the text of an HTML response, with single spaces."""
    return " ".join(html.unescape(strip_tags(response.text)).split())


@pytest.fixture
def page(chromium, live_server, admin_client):
    """A page logged in as a superuser. A console error, such as a CSP violation, fails the test."""
    context = chromium.new_context(base_url=live_server.url)
    session = admin_client.cookies["sessionid"].value
    context.add_cookies([{"name": "sessionid", "value": session, "url": live_server.url}])
    page, errors = context.new_page(), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", errors.append)
    yield page
    context.close()
    assert errors == []


def count_live_clicks():
    return sum(text.count(f'"{log.CLICK}"') for text in LiveVisit.objects.values_list("log", flat=True))


def get_link_urls():
    return [link.url for link in recommend_for(["/a/"], 10)]
