import io
from xml.etree import ElementTree

import pytest
from django.core.management import call_command
from django.urls import path

from demo_site import urls, views
from demo_site.library import MEMBERS, PUBLIC_TOPICS, SHOP, Article
from recommender import recommend_for
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page
from tests import settings as base
from tests.browsers import create_browser_client
from tests.conftest import ROOT
from tests.serving.conftest import finish_visits

PUBLIC_ARTICLES = {article.url: article for topic in PUBLIC_TOPICS for article in topic.articles}


@pytest.fixture(autouse=True)
def _use_demo_settings(settings):
    (backend,) = base.TEMPLATES
    processors = [*backend["OPTIONS"]["context_processors"], "demo_site.views.get_menu_context"]
    settings.TEMPLATES = [
        backend | {"DIRS": [ROOT / "demo_site/templates"], "OPTIONS": {"context_processors": processors}}
    ]
    settings.ROOT_URLCONF, settings.LOGIN_URL = "demo_site.urls", "login"


def test_every_article_is_written_linked_and_illustrated(client):
    assert len(PUBLIC_ARTICLES) >= 60
    for article in PUBLIC_ARTICLES.values():
        assert len(article.paragraphs) >= 3
        assert article.links
        assert article not in article.links
        assert article.drawing in client.get(f"/art/{article.slug}.svg").text
    assert ElementTree.fromstring(client.get("/art/orion.svg").text).tag.endswith("svg")


def test_the_members_area_needs_a_login(client, admin_client):
    for url in MEMBERS.url, *(article.url for article in MEMBERS.articles):
        assert client.get(url).url == f"/login/?next={url}"
        assert admin_client.get(url).status_code == 200
    assert client.get(f"/sky/{MEMBERS.articles[0].slug}/").status_code == 404


class FlatUrls:
    """The demo with URLs that omit each article's topic."""

    urlpatterns = [
        *(
            path(f"{article.slug}/", views.show_article, {"topic": article.topic.slug, "slug": article.slug})
            for article in PUBLIC_ARTICLES.values()
        ),
        *urls.urlpatterns,
    ]


@pytest.mark.parametrize("has_flat_urls", [False, True])
def test_with_no_visits_an_articles_links_are_from_its_topic(db, settings, monkeypatch, has_flat_urls):
    if has_flat_urls:
        settings.ROOT_URLCONF = FlatUrls
        monkeypatch.setattr(Article, "url", property(lambda article: f"/{article.slug}/"))
    articles_by_url = {article.url: article for article in PUBLIC_ARTICLES.values()}
    call_command("recommender_mine", stdout=io.StringIO())
    titles = dict(Page.objects.filter(status__in=RECOMMENDABLE_STATUSES).values_list("path", "title"))
    assert titles.items() >= {url: article.title for url, article in articles_by_url.items()}.items()
    same_topic_counts = {}
    for url, article in articles_by_url.items():
        links = [articles_by_url.get(link.url) for link in recommend_for([url], exclude=f"{SHOP.url}*")]
        same_topic_counts[url] = sum(link is not None and link.topic is article.topic for link in links)
    # From the text alone, a link across topics can be right, as from the tides to the moon's phases.
    min_count = 3 if has_flat_urls else 4
    assert {url: count for url, count in same_topic_counts.items() if count < min_count} == {}
    assert sum(same_topic_counts.values()) >= 4.5 * len(articles_by_url)


def test_members_pages_are_not_stored_by_the_browser(admin_client):
    """Otherwise Back shows them after Log out."""
    for url in MEMBERS.url, MEMBERS.articles[0].url:
        assert "no-store" in admin_client.get(url)["Cache-Control"]


def test_cached_page_is_shared_and_has_the_script(db):
    response = create_browser_client().get("/cached/")
    assert "public" in response["Cache-Control"]
    assert not response.cookies
    assert "recommender/links.js" in response.text


def test_checkout_records_the_basket(transactional_db):
    client = create_browser_client()
    for slug in "loaf-tin", "dough-scraper":
        client.post("/shop/basket/", {"add": slug})
    assert "Thank you" in client.post("/shop/checkout/", follow=True).text
    conversions = [conversion[1:4] for visit in finish_visits() for conversion in visit.conversions]
    assert conversions == [("order", ["/shop/loaf-tin/", "/shop/dough-scraper/"], 18.5)]
