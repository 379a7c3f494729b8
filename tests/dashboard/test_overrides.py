import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest
from django.urls import path
from django.utils.timezone import localtime

from recommender.dashboard.admin import DjangoAdminContext
from recommender.dashboard.forms import BlockForm, PinForm
from recommender.models.overrides import Block, Pin
from recommender.models.pages import Page, Status
from recommender.models.rendered_lists import RenderedLists
from recommender.models.state import State
from tests.dashboard.conftest import (
    APP_INDEX_URL,
    DASHBOARD_URL,
    HIDDEN_PATH,
    create_staff_client,
    download_csv,
    get_link_urls,
)
from tests.dashboard.site import PAGES

pytestmark = pytest.mark.django_db


@pytest.fixture
def _pages(settings, configure):
    settings.ALLOWED_HOSTS = ["example.com", "testserver"]
    configure(QUERY_PARAMETERS=["id"])
    cafe = Page.objects.create(path="/caf%C3%A9/", status=Status.PUBLIC)
    Page.objects.create(path="/old/", status=Status.MERGED, merged_into=cafe.id)
    Page.objects.create(path="/costs-in-$", status=Status.PUBLIC)


def bind_form(form_class, data):
    """Return the form as a user without `change_dashboard` gets it."""
    form, request = form_class(data), HttpRequest()
    request.user = AnonymousUser()
    form.dashboard = DjangoAdminContext(request, admin.site)
    return form


@pytest.mark.usefixtures("_pages")
def test_patterns_are_normalized_like_paths():
    expected = {
        " /café/ ": "/caf%C3%A9/",
        "/caf%c3%a9": "/caf%C3%A9/",
        "https://www.example.com/café/?utm_source=x#top": "/caf%C3%A9/",
        "example.com/blog/*": "/blog/*",
        "http://localhost:8000/blog/**": "/blog/*",
        "https://example.com": "/",
        "blog/*": "/blog/*",
        "/old/": "/caf%C3%A9/",
        "*": "*",
        "*/print/": "*/print/",
        "/item/?id=*": "/item/?id=*",
        "/costs-in-$": "/costs-in-$",
    }
    assert {
        raw_value: bind_form(BlockForm, {"pattern": raw_value}).save(commit=False).pattern
        for raw_value in expected
    } == expected


@pytest.mark.usefixtures("_pages")
def test_misleading_pattern_is_rejected():
    Block.objects.create(pattern="/caf%C3%A9/")
    expected = {
        "^/blog/": "only wildcard",
        "/blog/.*": "only wildcard",
        "/20[12]*/": "only wildcard",
        "/20??/": "only wildcard",
        "*?print=1": "this would mean *",
        "/item/?id=1&print=1": "this would mean /item/?id=1",
        "*#comments": "no part after #",
        "https://elsewhere.org/a/": "elsewhere.org is not this site",
        "ftp://example.com/a/": "Enter a path",
        "/a/../b/": "Enter a path",
        "/" + "é" * 900: "Enter a path",
        "/a\0": "Null characters",
        "/café": "already exists",
    }
    for raw_value, message in expected.items():
        assert message in bind_form(BlockForm, {"pattern": raw_value}).errors["pattern"][0], raw_value


@pytest.mark.usefixtures("_pages")
def test_a_pin_needs_a_known_page_and_dates_in_order():
    def get_errors(**values):
        return str(bind_form(PinForm, {"pattern": "*", "target": "https://example.com/café"} | values).errors)

    assert get_errors() == ""
    assert "No recommendable page" in get_errors(target="/nowhere/")
    assert "one page" in get_errors(target="/caf*")
    assert "to itself" in get_errors(pattern="/café/")
    assert "end after it starts" in get_errors(starts_0="2030-01-03", ends_0="2030-01-02")


def test_each_change_to_a_block_acts_at_once_and_is_in_the_history(page_ids, admin_client):
    assert "/b/" in get_link_urls()
    admin_client.post(f"{APP_INDEX_URL}block/add/", {"pattern": "/b"})
    assert "/b/" not in get_link_urls()
    admin_client.post(f"{APP_INDEX_URL}block/{Block.objects.get().pk}/change/", {"pattern": "/c*"})
    assert {"/b/", "/c/"} & set(get_link_urls()) == {"/b/"}
    admin_client.post(f"{APP_INDEX_URL}block/{Block.objects.get().pk}/delete/", {"post": "yes"})
    assert "/c/" in get_link_urls()
    admin_client.post(f"{APP_INDEX_URL}block/add/", {"pattern": "*"})
    assert get_link_urls() == []
    form_data = {"action": "delete_selected", "_selected_action": Block.objects.get().pk, "post": "yes"}
    admin_client.post(f"{APP_INDEX_URL}block/", form_data)
    assert "/b/" in get_link_urls()
    assert [row[2] for row in download_csv(admin_client, f"{DASHBOARD_URL}steering/", "history")[:0:-1]] == [
        "Addition (block): /b/",
        "Change (block): /c*",
        "Deletion (block): /c*",
        "Addition (block): *",
        "Deletion (block): *",
    ]


def test_ineffective_block_or_pin_shows_a_warning(page_ids, admin_client):
    assert (
        "No known page matches /typo/*"
        in admin_client.post(f"{APP_INDEX_URL}block/add/", {"pattern": "/typo/*"}, follow=True).text
    )
    response = admin_client.post(
        f"{APP_INDEX_URL}pin/add/", {"pattern": "*", "target": HIDDEN_PATH}, follow=True
    )
    assert "It does not exist" in response.text
    assert HIDDEN_PATH not in get_link_urls()


def test_block_in_one_language_suggests_all_and_ignores_form_pages(admin_client, settings):
    patterns = [path("admin/", admin.site.urls), *i18n_patterns(path("", lambda request: None))]
    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": patterns})
    for page_path, page_type in (
        ("/en/kettle/", "item"),
        ("/de/kettle/", "item"),
        ("/en/kettle/review/", "form"),
    ):
        Page.objects.create(path=page_path, page_type=page_type, status=Status.PUBLIC)
    text = admin_client.post(f"{APP_INDEX_URL}block/add/", {"pattern": "/en/kettle/"}, follow=True).text
    assert "To block it in all, use */kettle/." in text
    assert "under it too" not in text


def test_a_pin_with_dates_alone_covers_those_whole_days(page_ids, admin_client):
    dates = {"starts_0": "2030-01-02", "ends_0": "2030-01-02"}
    admin_client.post(f"{APP_INDEX_URL}pin/add/", {"pattern": "*", "target": "/b/"} | dates)
    pin = Pin.objects.get()
    assert f"{localtime(pin.starts):%d %T} {localtime(pin.ends):%d %T}" == "02 00:00:00 02 23:59:59"


def test_inactive_pin_reports_its_reason(page_ids, admin_client):
    Block.objects.create(pattern="/d*")
    for target, dates in [
        ("/b/", {}),
        ("/c/", {"starts": "2999-01-01T00:00Z"}),
        ("/d/", {}),
        ("/e/", {"ends": "2000-01-01T00:00Z"}),
    ]:
        Pin.objects.create(pattern="*", target=target, **dates)
    assert {
        row[0]: row[-1] for row in download_csv(admin_client, f"{DASHBOARD_URL}steering/", "pins")[1:]
    } == {
        "/b/": "Showing on 6 of 7 pages. Never shown on the pinned page itself (1 page).",
        "/c/": "It starts later.",
        "/d/": "Its page is blocked by /d*.",
        "/e/": "It has ended.",
    }


def test_a_pins_state_follows_a_rename_and_the_switch(page_ids, admin_client):
    Page.objects.create(path="/old/", status=Status.MERGED, merged_into=page_ids["e"])
    Pin.objects.create(pattern="*", target="/old/")
    State.invalidate_caches()
    assert get_link_urls()[0] == "/e/"
    assert (
        download_csv(admin_client, f"{DASHBOARD_URL}steering/", "pins")[1][-1]
        == "Showing on 6 of 7 pages. Never shown on the pinned page itself (1 page)."
    )
    admin_client.post(f"{DASHBOARD_URL}switch/", {"enabled": "no"})
    assert (
        download_csv(admin_client, f"{DASHBOARD_URL}steering/", "pins")[1][-1] == "Recommendations are off."
    )


@pytest.mark.parametrize(
    ("zone", "dates"),
    [("America/Chicago", {"ends_0": "9999-12-31"}), ("Asia/Tokyo", {"starts_0": "0001-01-01"})],
)
def test_out_of_range_year_is_rejected(page_ids, admin_client, settings, zone, dates):
    settings.TIME_ZONE = zone
    response = admin_client.post(f"{APP_INDEX_URL}pin/add/", {"pattern": "*", "target": "/e/"} | dates)
    assert "/b/" in get_link_urls()
    assert "Enter a year from 1970 to 2999" in response.text


def test_page_list_reports_blocked_status(page_ids, admin_client):
    Block.objects.create(pattern="/b*")
    statuses = {row[1]: row[2] for row in download_csv(admin_client, f"{DASHBOARD_URL}pages/", "pages")}
    assert (statuses["/a/"], statuses["/b/"]) == ("Public", "Blocked by /b*")


def test_block_and_pin_pattern_follow_rename(page_ids):
    for name in "ab":
        Page.objects.create(path=f"/old-{name}/", status=Status.MERGED, merged_into=page_ids[name])
    Block.objects.create(pattern="/old-b/")
    Pin.objects.create(pattern="/old-a/", target="/e/")
    State.invalidate_caches()
    assert "/b/" not in get_link_urls()
    assert get_link_urls()[0] == "/e/"


def test_switch_is_idempotent_and_its_log_entry_links_to_the_history(page_ids, admin_client):
    for _ in range(2):
        admin_client.post(f"{DASHBOARD_URL}switch/", {"enabled": "no"})
        assert get_link_urls() == []
    assert admin_client.post(f"{DASHBOARD_URL}switch/").status_code == 400
    assert admin_client.get(LogEntry.objects.get().get_admin_url()).url == f"{DASHBOARD_URL}steering/#history"


def test_an_excluded_page_cannot_be_allowed(page_ids, admin_client, configure, monkeypatch):
    configure(EXCLUDE=["^/excluded/"])
    for name, is_allowed in ("unlinked", True), ("excluded", False):
        monkeypatch.setitem(PAGES, name, (name, "a"))
        page = Page.objects.create(path=f"/{name}/")
        response = admin_client.post(f"{DASHBOARD_URL}pages/{page.id}/allow/", follow=True)
        page.refresh_from_db()
        assert (page.allowed, "cannot be allowed" not in response.text) == (is_allowed, is_allowed)


def test_pins_and_history_work_without_time_zones(page_ids, admin_client, settings):
    settings.USE_TZ = False
    admin_client.post(f"{APP_INDEX_URL}pin/add/", {"pattern": "*", "target": "/e/", "ends_0": "2999-01-02"})
    assert get_link_urls()[0] == "/e/"
    assert "Jan. 2, 2999, 11:59 p.m." in admin_client.get(f"{DASHBOARD_URL}steering/").text


def test_block_on_former_path_counts_its_page_and_is_masked_for_a_viewer(page_ids, admin_client):
    Page.objects.create(path="/preview/draft-7/", status=Status.MERGED, merged_into=page_ids["b"])
    Block.objects.create(pattern="/preview/draft-7/")
    Pin.objects.create(pattern="*", target="/b/")
    assert download_csv(admin_client, f"{DASHBOARD_URL}steering/", "blocks")[1] == ["/preview/draft-7/", "1"]
    viewer = create_staff_client("view_dashboard", "view_block", "view_pin")
    for route in "pages/", f"pages/{page_ids['b']}/", "steering/":
        assert "locked by /preview/draft-7/" in admin_client.get(DASHBOARD_URL + route).text
        viewer_text = viewer.get(DASHBOARD_URL + route).text
        assert "locked by /…" in viewer_text
        assert "draft-7" not in viewer_text


def test_unavailable_product_is_reported_as_not_recommended(page_ids, admin_client):
    Page.objects.filter(id=page_ids["b"]).update(is_available=False)
    Pin.objects.create(pattern="*", target="/b/")
    State.invalidate_caches()
    assert "/b/" not in get_link_urls()
    assert "This page is not recommended" in admin_client.get(f"{DASHBOARD_URL}pages/{page_ids['b']}/").text
    assert "cannot be bought now" in download_csv(admin_client, f"{DASHBOARD_URL}steering/", "pins")[1][-1]


def test_page_with_rendered_and_fetched_lists_is_one_inbound_row(page_ids, admin_client):
    RenderedLists.objects.store_queries({page_ids["a"]: '[{"size": 2}]'}, is_fetched=True)
    rows = download_csv(admin_client, f"{DASHBOARD_URL}pages/{page_ids['b']}/", "inbound")
    assert [row[1] for row in rows].count("/a/") == 1
