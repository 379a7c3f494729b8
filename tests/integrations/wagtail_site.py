"""Builds a Wagtail site, browses and edits it, and prints the recommended links after each step."""

import json
import sys
from pathlib import Path

from tests.integrations import project
from tests.integrations.project import (
    create_client,
    get_all_links,
    get_page_links,
    mine_after_one_hour,
    open_pages,
)

WAGTAIL_APPS = ("contrib.redirects", "sites", "users", "documents", "images", "search", "admin")
DJANGO_APPS = ("auth", "contenttypes", "sessions", "messages", "staticfiles")
ARTICLES = ("tides", "knots", "kelp", "crabs", "gulls", "dunes")


def build_site():
    from django.urls import include, path
    from wagtail.models import Locale, Page, Site

    project.urlpatterns += [path("cms/", include("wagtail.admin.urls")), path("", include("wagtail.urls"))]
    Locale.objects.create(language_code="en")
    pages = {"root": Page.add_root(title="Root", slug="root")}
    tree = {"root": ["home"], "home": ["about", "blog", "club"], "club": ["minutes"]}
    tree["blog"] = [*ARTICLES, "draft", "locked", "board"]
    for parent, slugs in tree.items():
        for slug in slugs:
            child = Page(title=slug.title(), slug=slug, live=slug != "draft")
            pages[slug] = pages[parent].add_child(instance=child)
    Site.objects.create(
        hostname="shore.example", site_name="Shore", root_page=pages["home"], is_default_site=True
    )
    return {slug: page.pk for slug, page in pages.items()}


def render_page_urls():
    """Render a default list whose template uses Wagtail's `pageurl`, which reads the request's host."""
    from django.template import engines
    from django.test import RequestFactory

    tag = '{% load recommender %}{% recommendations count=1 template="page_urls.html" %}'
    return (
        engines["django"]
        .from_string(tag)
        .render({}, RequestFactory().get("/blog/tides/", HTTP_HOST="shore.example"))
    )


def crawl_photo_page():
    """Return the numbers of rendition rows and files after each of two crawls of a page with an image."""
    from django.conf import settings
    from django.core.cache import cache
    from django.http import HttpResponse
    from django.urls import path
    from wagtail.images.models import Image, Rendition
    from wagtail.images.tests.utils import get_test_image_file
    from wagtail.models import Collection

    from recommender.catalogue.crawler.on_demand import crawl_address

    def serve_photo(request):
        return HttpResponse(Image.objects.get().get_rendition("width-40").img_tag())

    project.urlpatterns.insert(0, path("photo/", serve_photo))
    Image.objects.create(file=get_test_image_file(), collection=Collection.add_root(name="Root"))
    counts = []
    for _ in range(2):
        cache.clear()
        crawl_address("/photo/", "")
        counts.append([Rendition.objects.count(), len(list(Path(settings.MEDIA_ROOT, "images").iterdir()))])
    return counts


def run_scenario():
    from django.contrib.auth.models import Group, User
    from django.db import connection
    from wagtail.models import Page

    from recommender import instances_for, recommend_for, withdraw
    from recommender.models.pages import Page as CataloguePage

    page_ids, results = build_site(), {}
    staff, member = User.objects.create_superuser("editor"), User.objects.create_user("member")
    member.groups.add(board := Group.objects.create(name="Board"))
    editor = create_client(staff)

    def edit_page(slug, action, /, **data):
        response = editor.post(f"/cms/pages/{page_ids[slug]}/{action}/", data)
        assert response.status_code == (200 if action in ("privacy", "edit/preview") else 302), (
            response.content
        )

    def get_recommendable_paths():
        return list(CataloguePage.objects.filter(status="public").values_list("path", flat=True))

    def publish_page(slug, new_slug=None):
        edit_page(slug, "edit", title=slug.title(), slug=new_slug or slug, **{"action-publish": "1"})

    edit_page("locked", "privacy", restriction_type="password", password="sesame")
    edit_page("board", "privacy", restriction_type="groups", groups=board.pk)
    restriction = Page.objects.get(slug="locked").view_restrictions.get()
    edit_page("knots", "edit", title="Secret draft title", slug="knots")
    for _ in range(3):
        open_pages(create_client(), "/", "/blog/tides/", "/blog/knots/", "/blog/locked/", "/blog/kelp/")
        guest = create_client()
        guest.post(
            f"/_util/authenticate_with_password/{restriction.pk}/{page_ids['locked']}/",
            {"password": "sesame", "return_url": "/"},
        )
        assert b"<h1>Locked" in guest.get("/blog/locked/").content
        open_pages(guest, "/blog/tides/", "/blog/knots/")
        open_pages(create_client(member), "/blog/tides/", "/blog/board/", "/club/", "/club/minutes/")
        drafts = [f"/cms/pages/{page_ids[slug]}/view_draft/" for slug in ("knots", "draft")]
        Page.objects.get(slug="draft").save_revision()
        open_pages(create_client(staff), "/blog/tides/", *drafts, "/blog/board/")
    mine_after_one_hour()
    results["start"], results["on_tides"] = get_all_links(), get_page_links("/blog/tides/")
    results["on_knots"], results["on_preview"] = (
        get_page_links("/blog/knots/"),
        get_page_links(drafts[0], staff),
    )
    links = recommend_for(["/blog/tides/"], model="wagtailcore.Page")
    pairs = instances_for(links, Page.objects.all(), "wagtail_serve", "slug")
    results["objects"] = [[link.url, link.object.slug, page.slug] for link, page in pairs]
    results["page_urls"] = render_page_urls()

    # No crawl cycle runs between an edit and the next call of get_all_links.
    edit_page("kelp", "unpublish")
    results["unpublished"] = get_all_links()
    publish_page("kelp")
    results["republished"] = get_all_links()
    edit_page("club", "privacy", restriction_type="login")
    results["restricted"] = get_all_links()
    edit_page("club", "privacy", restriction_type="none")
    results["unrestricted"] = get_all_links()
    edit_page("club", "privacy", restriction_type="login")
    edit_page("club", "delete")
    edit_page("crabs", "delete")
    results["deleted"] = get_all_links()
    edit_page("knots", f"move/{page_ids['about']}/confirm")
    publish_page("gulls", "seagulls")
    publish_page("draft")
    edit_page("kelp", f"move/{page_ids['board']}/confirm")
    results["moved"], results["on_tides_moved"] = get_all_links(), get_page_links("/blog/tides/")
    project.crawl_after_changes()
    results["next_minute"] = get_all_links()
    mine_after_one_hour()
    results["later"], results["on_tides_later"] = get_all_links(), get_page_links("/blog/tides/")
    paths = dict(CataloguePage.objects.values_list("id", "path"))
    results["merged"] = {
        row.path: paths[row.merged_into] for row in CataloguePage.objects.filter(status="merged")
    }

    source, home = Page.objects.get(slug="dunes"), Page.objects.get(slug="home")
    alias = source.create_alias(parent=home, update_slug="sands")
    alias.add_child(instance=Page(title="Marram", slug="marram"))
    project.crawl_after_changes(again=True)
    results["aliased"] = get_recommendable_paths()
    edit_page("dunes", "privacy", restriction_type="login")
    results["alias_restricted"] = get_recommendable_paths()

    # As in an import script: add_child sends no page_published.
    for _ in range(2):
        Page.objects.filter(slug="imported").delete()
        Page.objects.get(slug="home").add_child(instance=Page(title="Imported", slug="imported"))
        project.crawl_after_changes(again=True)
    results["reimported"] = get_recommendable_paths()
    withdraw("/blog/tides/")
    publish_page("blog", "journal")
    project.crawl_after_changes(again=True)
    results["parent_renamed"] = get_recommendable_paths()

    results["renditions"] = crawl_photo_page()

    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE recommender_page RENAME TO lost")
    edit_page("dunes", "unpublish")
    results["live_without_our_tables"] = Page.objects.get(slug="dunes").live
    return results | {"requested": project.crawled_paths}


def start_wagtail_project(directory):
    project.start_project(
        "wagtail_site",
        directory,
        [
            *(f"wagtail.{part}" for part in WAGTAIL_APPS),
            "wagtail",
            "taggit",
            *(f"django.contrib.{app}" for app in DJANGO_APPS),
        ],
        ["wagtail.contrib.redirects.middleware.RedirectMiddleware"],
        LANGUAGE_CODE="en",
        WAGTAIL_SITE_NAME="Shore",
        WAGTAILADMIN_BASE_URL="https://shore.example",
    )


if __name__ == "__main__":
    start_wagtail_project(sys.argv[1])
    print(json.dumps(run_scenario()))
