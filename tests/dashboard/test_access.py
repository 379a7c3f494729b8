"""Who may see and change what, and on which admin sites."""

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.urls import path
from django.utils.timezone import now

from recommender.admin import check_dashboard_registered, register
from recommender.catalogue.pages import withdraw
from recommender.dashboard.override_admin import BlockAdmin
from recommender.models.overrides import Block, Pin
from recommender.models.pages import Page
from recommender.models.runs import Run, TaskLease
from recommender.models.state import State
from tests.conftest import ROOT, run_python
from tests.dashboard import site as test_site
from tests.dashboard.conftest import (
    APP_INDEX_URL,
    DASHBOARD_URL,
    HIDDEN_PATH,
    TAB_URLS,
    create_staff_client,
    fetch_all_text,
    list_report_urls,
)


def list_action_urls(page_ids):
    hidden_page_id = page_ids[HIDDEN_PATH.strip("/")]
    return [
        f"{DASHBOARD_URL}{action}/"
        for action in (
            "mine",
            "switch",
            "crawl",
            f"pages/{hidden_page_id}/crawl",
            f"pages/{hidden_page_id}/allow",
            f"pages/{hidden_page_id}/disallow",
        )
    ]


def test_staff_without_permission_see_and_change_nothing(page_ids, client):
    unprivileged_client, version = create_staff_client(), State.load().version
    assert "Recommender" not in unprivileged_client.get("/admin/").text
    assert unprivileged_client.get(APP_INDEX_URL).status_code == 404
    for url in [
        *list_report_urls(page_ids)[1:],
        DASHBOARD_URL,
        f"{DASHBOARD_URL}?csv=runs",
        f"{DASHBOARD_URL}progress/",
        f"{APP_INDEX_URL}block/",
        f"{APP_INDEX_URL}pin/",
    ]:
        assert unprivileged_client.get(url).status_code == 403
        assert client.get(url).url.startswith("/admin/login/")
    for url in [*list_action_urls(page_ids), f"{APP_INDEX_URL}block/add/"]:
        assert unprivileged_client.post(url, {"enabled": "no", "pattern": "*"}).status_code == 403
    assert State.load().version == version


def test_viewer_has_no_forms_and_cannot_post(page_ids):
    viewer, version = create_staff_client("view_dashboard", "view_block", "view_pin"), State.load().version
    for url in list_report_urls(page_ids):
        response = viewer.get(url)
        assert response.status_code == 200
        assert 'method="post"' not in response.text.partition('class="rec"')[2]
    for url in [*list_action_urls(page_ids), f"{APP_INDEX_URL}block/add/"]:
        assert viewer.post(url, {"enabled": "no", "pattern": "*"}).status_code == 403
    assert State.load().version == version
    assert not TaskLease.objects.exclude(requested=None).exists()


def test_every_action_requires_post_and_a_csrf_token(page_ids):
    editor = create_staff_client("change_dashboard")
    editor.handler.enforce_csrf_checks = True
    for url in list_action_urls(page_ids):
        assert editor.get(url, {"enabled": "no"}).status_code == 405
        assert editor.post(url, {"enabled": "no"}).status_code == 403
    assert not LogEntry.objects.exists()


def test_viewer_cannot_read_or_guess_a_hidden_path(page_ids, configure):
    editor, viewer = (
        create_staff_client(f"{action}_dashboard", "view_block", "view_pin") for action in ("change", "view")
    )
    hidden_page_id, block = page_ids[HIDDEN_PATH.strip("/")], Block.objects.create(pattern=HIDDEN_PATH)
    Pin.objects.create(pattern="*", target=HIDDEN_PATH)
    editor.post(f"{DASHBOARD_URL}pages/{hidden_page_id}/allow/")
    editor.post(f"{DASHBOARD_URL}pages/{hidden_page_id}/disallow/")
    error = f"IntegrityError: (path)=({HIDDEN_PATH}) at https://example.com{HIDDEN_PATH}"
    Run.objects.create(started=now(), finished=now(), error=error)
    # These two are still in the published rules and trails.
    withdraw("/d/")
    configure(EXCLUDE=["^/e/"])
    urls = [
        *list_report_urls(page_ids),
        *(f"{DASHBOARD_URL}pages/{page}/" for page in page_ids.values()),
        *(f"{DASHBOARD_URL}try/?visit={page}" for page in page_ids.values()),
        f"{DASHBOARD_URL}pages/?status=unfound",
        *(APP_INDEX_URL + url for url in ("pin/", "block/", f"block/{block.pk}/change/")),
    ]
    viewer_text, editor_text = fetch_all_text(viewer, urls), fetch_all_text(editor, urls)
    for hidden_text in "unlisted", "=1+1", "/d/", "Eddies":
        assert hidden_text in editor_text
        assert hidden_text not in viewer_text
    assert "A hidden page" in viewer_text
    assert "No page matches" in viewer.get(f"{DASHBOARD_URL}pages/?q=/drafts/u").text
    assert viewer.get(f"{DASHBOARD_URL}pages/{hidden_page_id}/").status_code == 404


def test_purged_path_stays_hidden_from_a_viewer(page_ids):
    Block.objects.bulk_create(Block(pattern=pattern) for pattern in (HIDDEN_PATH, "/b/", "/c*"))
    Pin.objects.create(pattern="*", target=HIDDEN_PATH)
    Page.objects.filter(path=HIDDEN_PATH).delete()
    urls = [f"{DASHBOARD_URL}steering/", f"{APP_INDEX_URL}block/", f"{APP_INDEX_URL}pin/"]
    viewer_text = fetch_all_text(create_staff_client("view_dashboard", "view_block", "view_pin"), urls)
    assert [path in viewer_text for path in (HIDDEN_PATH, "/b/", "/c*")] == [False, True, True]
    assert "Nothing is pinned" not in viewer_text
    assert "are not listed" in viewer_text


def test_block_editor_cannot_read_or_guess_a_hidden_pattern(page_ids):
    hidden_block = Block.objects.create(pattern=HIDDEN_PATH)
    hidden_pin = Pin.objects.create(pattern="*", target=HIDDEN_PATH)
    Block.objects.create(pattern="/b/")
    permissions = [
        f"{action}_{model}" for action in ("add", "change", "delete") for model in ("block", "pin")
    ]
    editor, other_editor = (create_staff_client("view_dashboard", *permissions) for _ in range(2))
    urls = [f"{DASHBOARD_URL}steering/", f"{APP_INDEX_URL}block/", f"{APP_INDEX_URL}pin/"]
    assert HIDDEN_PATH not in fetch_all_text(editor, urls)
    for route in f"block/{hidden_block.pk}", f"pin/{hidden_pin.pk}":
        assert HIDDEN_PATH not in editor.get(f"{APP_INDEX_URL}{route}/change/", follow=True).text

    def add_block(pattern):
        return editor.post(f"{APP_INDEX_URL}block/add/", {"pattern": pattern})

    assert [add_block(pattern).status_code for pattern in (HIDDEN_PATH, "/unknown/")] == [302, 302]
    # The editor sees their own blocks, and those of recommendable pages.
    assert all("already exists" in add_block(pattern).text for pattern in ("/unknown/", "/b/"))
    assert "/unknown/" in editor.get(urls[0]).text.partition('class="rec"')[2]
    assert "/unknown/" not in fetch_all_text(other_editor, urls)


def test_hidden_path_is_not_rendered_as_a_link(page_ids, admin_client):
    page = admin_client.get(f"{DASHBOARD_URL}pages/{Page.objects.get(path=HIDDEN_PATH).id}/").text
    assert HIDDEN_PATH in page
    assert f'href="{HIDDEN_PATH}"' not in page


@pytest.mark.django_db
def test_block_permission_alone_gets_the_default_app_index():
    page = create_staff_client("add_block", "view_block").get(APP_INDEX_URL).text
    assert f"{APP_INDEX_URL}block/add/" in page
    assert "Overview" not in page


def test_a_custom_admin_site_links_only_to_itself(page_ids, admin_client):
    for site in "editors", "themed", "rebuilt", "everything", "partial":
        overview = f'href="/{site}/recommender/dashboard/"'
        assert overview in admin_client.get(f"/{site}/").text
        # The themed site has its own template for an app's index.
        for url in [DASHBOARD_URL, *list_report_urls(page_ids)[site == "themed" :]]:
            page = admin_client.get(url.replace("/admin/", f"/{site}/")).text
            assert overview in page.partition("rec-tabs")[2], (site, url)
            assert '"/admin/' not in page


def build_urlconf(site):
    return type("Urls", (), {"urlpatterns": [path("admin/", site.urls), *test_site.urlpatterns[-4:]]})


def test_a_copy_of_the_default_sites_registry_has_the_dashboard(page_ids, admin_client, settings):
    site = admin.AdminSite("copy")
    site._registry.update(admin.site._registry)
    settings.ROOT_URLCONF = build_urlconf(site)
    assert "Buoys" in fetch_all_text(admin_client, list_report_urls(page_ids))
    assert all("rec-tabs" in admin_client.get(url).text for url in list_report_urls(page_ids))
    assert admin_client.post(f"{DASHBOARD_URL}switch/", {"enabled": "no"}).url == f"{DASHBOARD_URL}steering/"
    assert check_dashboard_registered() == []


@pytest.mark.django_db
def test_check_warns_if_no_routed_admin_has_the_dashboard(admin_client, settings):
    site = admin.AdminSite("own")
    site.register(Block, BlockAdmin)
    settings.ROOT_URLCONF = build_urlconf(site)
    [warning] = check_dashboard_registered()
    assert "recommender.admin.register(" in warning.hint
    assert f"{APP_INDEX_URL}block/" in admin_client.get(APP_INDEX_URL).text
    register(site)
    settings.ROOT_URLCONF = build_urlconf(site)
    assert check_dashboard_registered() == []


def test_custom_default_site_has_the_dashboard():
    program = """
import django
from django.conf import settings
from django.contrib import admin
from django.contrib.admin.apps import AdminConfig
class Own(admin.AdminSite): pass
class Config(AdminConfig): default_site = "__main__.Own"
apps = ["__main__.Config", "django.contrib.auth", "django.contrib.contenttypes", "recommender"]
settings.configure(INSTALLED_APPS=apps, ROOT_URLCONF="__main__")
django.setup()
from django.urls import path, reverse
urlpatterns = [path("own/", admin.site.urls)]
print(isinstance(admin.site, Own), reverse("admin:recommender_dashboard_proof"))
"""
    assert run_python("-c", program, cwd=ROOT).strip() == "True /own/recommender/dashboard/proof/"


@pytest.mark.django_db
def test_login_required_middleware_redirects_to_the_admin_login(client, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    assert {client.get(url).url.partition("?")[0] for url in TAB_URLS} == {"/admin/login/"}


def test_a_project_without_the_admin_loads_our_tags():
    program = """
import django, sys
from django.conf import settings
engine = {"BACKEND": "django.template.backends.django.DjangoTemplates"}
settings.configure(INSTALLED_APPS=["recommender"], TEMPLATES=[engine])
django.setup()
from django.template import Template
Template("{% load recommender recommender_admin %}")
print([name for name in sys.modules if name.startswith("recommender.dashboard")])
"""
    assert run_python("-c", program, cwd=ROOT).strip() == "[]"
