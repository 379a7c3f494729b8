"""Drives the dashboard in Wagtail's admin, in a project without Django's admin. Exits with 0 on success."""

import html
import re
import sys

from django.utils.html import strip_tags

from tests.integrations import wagtail_site
from tests.integrations.project import (
    assert_reports_are_not_imported,
    create_client,
    get_page_links,
    mine_after_one_hour,
    open_pages,
)

BASE_URL = "/cms/recommender/"
DASHBOARD_URL = f"{BASE_URL}dashboard/"


def create_editor(name, *codenames):
    """Return the client of a user who may edit and publish every page, and has `codenames` too."""
    from django.contrib.auth.models import Group, Permission, User
    from wagtail.models import GroupPagePermission, Page

    group = Group.objects.create(name=name)
    group.permissions.set(Permission.objects.filter(codename__in=["access_admin", *codenames]))
    for permission in Permission.objects.filter(
        content_type__app_label="wagtailcore", codename__in=["add_page", "change_page", "publish_page"]
    ):
        GroupPagePermission.objects.create(
            group=group, page=Page.get_first_root_node(), permission=permission
        )
    user = User.objects.create_user(name)
    user.groups.add(group)
    return create_client(user)


def get_text(response):
    assert response.status_code == 200, response
    return " ".join(html.unescape(strip_tags(response.text)).split())


def get_panel_text(client, page_id):
    panel = re.search(
        r'<div class="rec rec-panel">.*?</aside>', client.get(f"/cms/pages/{page_id}/edit/").text, re.S
    )
    return panel and " ".join(html.unescape(strip_tags(panel[0])).split())


def check_permissions(page_ids):
    from django.contrib.auth.models import User

    writer = create_editor("writer")
    assert BASE_URL not in writer.get("/cms/").text
    assert get_panel_text(writer, page_ids["tides"]) is None
    for url in DASHBOARD_URL, f"{BASE_URL}pin/add/":
        assert writer.get(url).url == "/cms/"
    assert create_client().get(DASHBOARD_URL).url.startswith("/cms/login/")
    viewer = create_editor("viewer", "view_dashboard")
    assert viewer.post(f"{DASHBOARD_URL}switch/", {"enabled": "no"}).url == "/cms/"
    assert "/blog/locked/" not in viewer.get(f"{DASHBOARD_URL}pages/").text
    group_form = get_text(create_client(User.objects.create_superuser("owner")).get("/cms/groups/new/"))
    assert all(name in group_form for name in ("Dashboard", "Pin", "Block"))


def check_editing(page_ids):
    from wagtail.models import Page

    from recommender.models.overrides import Block

    changes = [f"{action}_{model}" for action in ("add", "change", "delete") for model in ("pin", "block")]
    editor = create_editor("editor", "view_dashboard", *changes)
    assert DASHBOARD_URL in editor.get("/cms/").text
    for tab in "", "proof/", "pages/", "trails/", "audit/", "try/", "steering/", "diagnostics/":
        assert "Pins and blocks" in get_text(editor.get(DASHBOARD_URL + tab))
    assert editor.get(BASE_URL).url == DASHBOARD_URL

    # No page links to this one, and no crawl has run since it was published.
    sale = Page.objects.get(pk=page_ids["tides"]).add_child(
        instance=Page(title="Sale", slug="sale", live=False)
    )
    pin = {"target_choice": sale.pk, "pattern_choice": page_ids["blog"], "include_descendants": "on"}
    assert "Publish the chosen page first" in get_text(editor.post(f"{BASE_URL}pin/add/", pin))
    sale.save_revision().publish()
    assert "Showing on" in get_text(editor.post(f"{BASE_URL}pin/add/", pin, follow=True))
    assert next(iter(get_page_links("/blog/kelp/").items())) == ("/blog/tides/sale/", "Sale")
    panel = get_panel_text(editor, sale.pk)
    assert "Kelp" in panel.partition("Recommended on")[2]
    assert "Clicks on links to it" in panel
    assert "Sale Featured" in get_panel_text(editor, page_ids["kelp"]).partition("What it recommends")[2]

    blocked_path = list(get_page_links("/blog/kelp/"))[1]
    blocked_id = page_ids[blocked_path.split("/")[-2]]
    editor.post(f"{BASE_URL}block/add/", {"pattern_choice": blocked_id})
    assert blocked_path not in get_page_links("/blog/kelp/")
    assert f"not recommended Blocked by {blocked_path}" in get_panel_text(editor, blocked_id)
    block_url = f"{BASE_URL}block/{Block.objects.get().pk}/"
    assert blocked_path in editor.get(f"{block_url}change/").text
    editor.post(f"{block_url}delete/")
    assert blocked_path in get_page_links("/blog/kelp/")
    editor.post(f"{BASE_URL}block/add/", {"pattern": "/archive/", "include_descendants": "on"})
    assert Block.objects.get().pattern == "/archive/*"
    assert "It is not published" in get_panel_text(editor, page_ids["draft"])
    assert "not recommended" in get_panel_text(editor, page_ids["locked"])

    manager = create_editor("manager", "change_dashboard", "view_block")
    manager.post(f"{DASHBOARD_URL}switch/", {"enabled": "no"})
    history = manager.get(f"{DASHBOARD_URL}steering/?csv=history").text
    assert "manager,Switched recommendations off." in history
    assert f"editor,Delete (block): {blocked_path}" in history
    manager.post(f"{DASHBOARD_URL}crawl/", {"address": "/unlisted/"})
    create_editor("blocker", "add_block").post(f"{BASE_URL}block/add/", {"pattern": "/unlisted/"})
    assert manager.get(f"{DASHBOARD_URL}steering/?csv=history").text.count("/unlisted/") == 2
    site_history = get_text(editor.get("/cms/reports/site-history/"))
    assert "blocker" in site_history
    assert "/unlisted/" not in site_history
    return editor


def run_scenario():
    from django.db import connection
    from wagtail.models import Page, PageViewRestriction

    page_ids = wagtail_site.build_site()
    PageViewRestriction.objects.create(page=Page.objects.get(pk=page_ids["locked"]), restriction_type="login")
    open_pages(create_client(), "/blog/tides/")
    assert_reports_are_not_imported()
    mine_after_one_hour()
    check_permissions(page_ids)
    editor = check_editing(page_ids)
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE recommender_page RENAME TO lost")
    assert "tables are missing" in get_panel_text(editor, page_ids["tides"])


if __name__ == "__main__":
    wagtail_site.start_wagtail_project(sys.argv[1])
    run_scenario()
