"""Builds a django CMS site, edits it, and prints the recommendable pages after each edit and crawl cycle."""

import json
import sys

from django.core.management import call_command
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.test.utils import setup_test_environment

from tests.integrations import project
from tests.integrations.project import create_client, get_all_links, open_pages

DJANGO_APPS = ("admin", "auth", "contenttypes", "sessions", "messages", "sites", "staticfiles")
TREE = {
    None: ["home"],
    "home": ["blog", "club"],
    "blog": ["tides", "knots", "kelp", "crabs", "gulls", "dunes", "draft", "locked"],
    "club": ["minutes"],
}


def get_latest_version(page):
    from djangocms_versioning.models import Version

    return Version.objects.filter_by_grouper(page).latest("pk")


def show_kelp(request):
    """Like the view of an application that is hooked to a page, it does not load the Page itself."""
    from cms.models import PageUrl

    get_object_or_404(PageUrl, path="blog/kelp")
    return HttpResponse("<title>Kelp</title><h1>Kelp</h1>")


def build_site(editor):
    from cms.api import create_page
    from django.contrib import admin
    from django.db import transaction
    from django.urls import include, path

    project.urlpatterns += [
        path("admin/", admin.site.urls),
        path("blog/kelp/", show_kelp),
        path("", include("cms.urls")),
    ]
    pages = {None: None}
    for parent, slugs in TREE.items():
        for slug in slugs:
            options = {"parent": pages[parent], "created_by": editor, "login_required": slug == "locked"}
            pages[slug] = create_page(slug.title(), "page.html", "en", **options)
            if slug != "draft":
                get_latest_version(pages[slug]).publish(editor)
            if parent is None:
                with transaction.atomic():
                    pages[slug].set_as_homepage()
    return pages


def run_scenario():
    from cms.models import PagePermission
    from django.contrib.auth.models import User

    from recommender import recommend_for
    from recommender.catalogue.crawler.cycle import run_crawl_cycle
    from recommender.models.pages import Page

    def crawl_due_pages():
        run_crawl_cycle()
        pages = Page.objects.filter(status="public", navigation=False).exclude(path="/")
        return dict(pages.values_list("path", "title"))

    editor = User.objects.create_superuser("editor")
    pages = build_site(editor)
    # These responses are in django CMS's page cache when the crawler asks for them.
    open_pages(create_client(), "/blog/knots/", "/blog/crabs/")
    call_command("recommender_mine", verbosity=0)
    results = {"start": get_all_links()}
    links = recommend_for(["/blog/tides/"], within="/blog/")
    results["objects"] = sorted(type(link.object).__name__ for link in links)

    draft = get_latest_version(pages["tides"]).copy(editor)
    draft.content.title = "Spring tides"
    draft.content.save()
    results["drafted"] = crawl_due_pages()
    draft.publish(editor)
    get_latest_version(pages["draft"]).publish(editor)
    results["published"] = crawl_due_pages()
    get_latest_version(pages["kelp"]).unpublish(editor)
    results["unpublished"] = crawl_due_pages()
    permission = PagePermission.objects.create(page=pages["club"], user=editor, can_view=True)
    results["restricted"] = crawl_due_pages()
    permission.delete()
    results["unrestricted"] = crawl_due_pages()
    move = {"id": pages["knots"].pk, "target": pages["club"].pk, "position": 0}
    create_client(editor).post(f"/admin/cms/page/{pages['knots'].pk}/move-page/", move)
    return results | {"moved": crawl_due_pages()}


if __name__ == "__main__":
    project.start_project(
        "django_cms_site",
        sys.argv[1],
        [
            *(f"django.contrib.{app}" for app in DJANGO_APPS),
            *("cms", "menus", "treebeard", "sekizai", "djangocms_versioning"),
        ],
        ["cms.middleware.page.CurrentPageMiddleware", "cms.middleware.toolbar.ToolbarMiddleware"],
        ["sekizai.context_processors.sekizai", "cms.context_processors.cms_settings"],
        SITE_ID=1,
        LANGUAGE_CODE="en",
        LANGUAGES=[("en", "English")],
        CMS_PERMISSION=True,
        CMS_TEMPLATES=[("page.html", "Page")],
        SILENCED_SYSTEM_CHECKS=["treebeard.E001"],
    )
    # The app then stores each change at once, without a background thread.
    setup_test_environment()
    print(json.dumps(run_scenario()))
