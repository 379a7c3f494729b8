"""The reports on pages, the link audit, and an editor's actions on one page."""

import pytest
from django.conf import settings as django_settings
from django.utils.csp import CSP

from recommender import recommend_for
from recommender.models.overrides import Block, Pin, TypeOverride
from recommender.models.pages import Page, PageType
from recommender.models.rendered_lists import RenderedLists
from recommender.models.runs import TaskLease
from recommender.pipeline import leases
from tests.browsers import AGENT
from tests.dashboard.conftest import (
    APP_INDEX_URL,
    DASHBOARD_URL,
    create_staff_client,
    download_csv,
    fetch_all_text,
    get_report_url,
    get_text,
    mine_site,
)
from tests.dashboard.tagged_site import SitePage


def get_titles():
    return {link.url: link.title for link in recommend_for(["/coast/tides/"], 20, include_index_pages=True)}


def test_previous_and_next_pages_add_up_to_the_stored_visits(site_pages, admin_client):
    mine_site({"/landing/ /bread/rye/": 6, "/offer/ /bread/rye/": 4, "/bread/rye/ /bread/loaf/": 1})
    url = get_report_url("/bread/rye/")
    assert "Visits11 " in get_text(admin_client.get(url))
    before, after = (
        [row[::2] for row in download_csv(admin_client, url, key)[1:]] for key in ("before", "after")
    )
    assert before == [["(hidden pages)", "10"], ["(entrances)", "1"]]
    assert after == [["(exits)", "10"], ["Loaf", "1"]]


def test_page_report_has_its_tags_and_the_pages_that_recommend_it(site_pages, admin_client, client):
    mine_site()
    text = get_text(admin_client.get(url := get_report_url("/bread/rye/")))
    assert '{% recommendations count=2 within="/bread/" %}' in text
    expected = {
        path for path in site_pages if 'href="/bread/rye/"' in client.get(path).text.partition("</main>")[2]
    }
    assert {row[1] for row in download_csv(admin_client, url, "inbound")[1:]} == expected != set()
    assert "This page has no list" in get_text(admin_client.get(get_report_url("/about/")))


def test_page_view_records_a_changed_tag_and_no_unknown_path(site_pages, admin_client, client):
    mine_site()
    site_pages["/bread/rye/"].tag = "{% recommendations count=4 %}{% trail %}"
    site_pages["/reset/t0ken/"] = SitePage("Reset")
    for path in "/bread/rye/", "/reset/t0ken/":
        client.get(path, headers={"user-agent": AGENT})
    text = get_text(admin_client.get(get_report_url("/bread/rye/")))
    assert "{% recommendations count=4 %}" in text
    assert "{% trail count=5 %}" in text
    assert not Page.objects.filter(path__startswith="/reset/").exists()


@pytest.mark.parametrize(
    "link",
    [
        '<a href="/coast/kelp/?from=rye">kelp</a>',
        '<a href="/coast/kelp/" rel="nofollow">kelp</a>',
        '<a href="/go/">kelp</a>',
        '<a href="/go/?from=rye" rel="nofollow">kelp</a>',
    ],
)
def test_audit_does_not_report_a_link_that_exists(site_pages, admin_client, link):
    site_pages["/go/"] = SitePage("", status=302, headers={"Location": "/coast/kelp/"})
    site_pages["/about/"].html = '<a href="/go/">go</a>'
    site_pages["/bread/rye/"].html = link
    mine_site(
        {
            "/bread/rye/ /coast/kelp/": 20,
            "/bread/loaf/ /coast/tides/": 10,
            "/bread/loaf/ /about/ /bread/loaf/": 9,
        }
    )
    rows = download_csv(admin_client, f"{DASHBOARD_URL}audit/", "missing")[1:]
    assert [[row[1], *row[3:6]] for row in rows if "/about/" not in row] == [
        ["/bread/loaf/", "/coast/tides/", "10", "0"]
    ]


def test_journeys_are_counted_titled_and_filtered_by_any_matching_page(site_pages, admin_client, configure):
    configure(TRAIL_MIN_SUPPORT=0)
    mine_site(
        {
            "/bread/loaf/ /bread/rye/ /about/": 7,
            "/coast/kelp/ /bread/rye/ /coast/tides/": 3,
            "/bread/ /x/": 50,
        }
    )
    rows = download_csv(admin_client, f"{DASHBOARD_URL}trails/?through=bread", "trails")
    assert rows[1][:3] == ["Loaf › Rye › The baker’s story", "/bread/loaf/ /bread/rye/ /about/", "7"]
    assert {row[0]: row[2] for row in rows}["Loaf › Rye › Tides"] == "0"


@pytest.mark.parametrize(
    "text",
    ["localhost/about/", "127.0.0.1:8000/about", "baker's", "Baker’s story", "The baker's story | Hearth"],
)
def test_search_ignores_case_and_punctuation_variants(site_pages, admin_client, text):
    mine_site()
    response = admin_client.get(f"{DASHBOARD_URL}pages/", {"q": text, "csv": "pages"})
    assert [line.split(",")[1] for line in response.text.splitlines()[1:]] == ["/about/"]


def test_list_and_report_agree_and_name_the_block(site_pages, admin_client):
    mine_site()
    Page.objects.filter(path="/about/").update(navigation=True)
    Block.objects.create(pattern="/coast/k*")
    statuses = {row[1]: row[2] for row in download_csv(admin_client, f"{DASHBOARD_URL}pages/", "pages")}
    assert (statuses["/about/"], statuses["/coast/kelp/"]) == (
        "Navigation: only where pinned",
        "Blocked by /coast/k*",
    )
    assert "not recommended Blocked by /coast/k*" in get_text(
        admin_client.get(get_report_url("/coast/kelp/"))
    )


def test_new_landing_page_is_crawled_allowed_and_pinned(site_pages, admin_client):
    mine_site()
    site_pages["/sale/"] = SitePage("Spring sale")
    assert "Crawl this address" in admin_client.get(f"{DASHBOARD_URL}pages/", {"q": "localhost/sale/"}).text
    response = admin_client.post(f"{DASHBOARD_URL}crawl/", {"address": "localhost/sale/"}, follow=True)
    assert "No public page links to it" in get_text(response)
    admin_client.post(f"{get_report_url('/sale/')}allow/")
    response = admin_client.post(f"{APP_INDEX_URL}pin/add/", {"pattern": "/coast/*", "target": "/sale/"})
    assert response.url == f"{DASHBOARD_URL}steering/"
    assert next(iter(get_titles().items())) == ("/sale/", "Spring sale")


def test_pin_form_crawls_a_new_address(site_pages, admin_client):
    mine_site()
    site_pages["/sale/"] = SitePage("Spring sale")
    response = admin_client.post(
        f"{APP_INDEX_URL}pin/add/", {"pattern": "*", "target": "/sale/"}, follow=True
    )
    assert "does not appear now. Its page is not recommended. No public page links to it" in get_text(
        response
    )
    admin_client.post(f"{APP_INDEX_URL}pin/add/", {"pattern": "*", "target": "/typo/"})
    assert [pin.target for pin in Pin.objects.all()] == ["/sale/"]


@pytest.mark.parametrize("address", ["", "https://elsewhere.example/a/", "/admin/", "/a/../b/", "\0"])
def test_invalid_address_is_not_crawled(site_pages, admin_client, address):
    response = admin_client.post(f"{DASHBOARD_URL}crawl/", {"address": address}, follow=True)
    assert [message.level_tag for message in response.context["messages"]] == ["error"]
    assert not Page.objects.exists()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"status": 500}, "error"),
        ({"headers": {"Content-Type": "application/json"}}, "not an HTML page"),
        ({"status": 403}, "login"),
        ({"status": 302, "headers": {"Location": "https://elsewhere.example/"}}, "redirects"),
    ],
)
def test_allow_does_not_override_a_failed_request(site_pages, admin_client, options, reason):
    site_pages["/sale/"] = SitePage("Spring sale", **options)
    mine_site({"/sale/ /about/": 1})
    response = admin_client.post(f"{get_report_url('/sale/')}allow/", follow=True)
    assert "cannot be allowed" in (text := get_text(response))
    assert reason in text.partition("This page is not recommended")[2]
    assert "/sale/" not in get_titles()


def test_allowed_page_returns_after_a_brief_404(site_pages, admin_client):
    site_pages["/sale/"] = page = SitePage("Spring sale")
    mine_site({"/sale/ /about/": 1})
    admin_client.post(f"{(url := get_report_url('/sale/'))}allow/")
    for page.status in 404, 200:
        response = admin_client.post(f"{url}crawl/", follow=True)
        assert ("/sale/" in get_titles()) == (page.status == 200)
    assert "Last crawled" in response.text


def test_report_links_to_the_type_override_that_applies(site_pages, admin_client):
    mine_site()
    for page_type in PageType.FORM, PageType.INDEX:
        override = TypeOverride.objects.create(pattern="/bread/rye/", page_type=page_type)
    assert f"typeoverride/{override.pk}/change/" in admin_client.get(get_report_url("/bread/rye/")).text


def test_editor_corrects_the_type_of_a_section(site_pages, admin_client):
    mine_site()
    admin_client.post(
        f"{APP_INDEX_URL}typeoverride/add/", {"pattern": "/bread/s*", "page_type": PageType.FORM}
    )
    assert {"/bread/spelt/", "/bread/starter/", "/bread/rye/"} & get_titles().keys() == {"/bread/rye/"}
    assert "Type: Form page (detected: Item)" in get_text(admin_client.get(get_report_url("/bread/spelt/")))
    assert download_csv(admin_client, f"{DASHBOARD_URL}steering/", "types")[1] == [
        "/bread/s*",
        "2",
        "Form page",
    ]


def test_blocking_one_page_suggests_its_section(site_pages, admin_client):
    mine_site()
    response = admin_client.post(f"{APP_INDEX_URL}block/add/", {"pattern": "/coast/"}, follow=True)
    assert "To block the 3 pages under it too, use /coast/*" in get_text(response)


@pytest.mark.parametrize("field", ["pattern", "target"])
def test_pin_form_does_not_confirm_a_guessed_hidden_path(site_pages, field):
    mine_site({"/members/jo/ /about/": 1})
    client, texts = create_staff_client("add_pin", "view_dashboard"), []
    for name in "jo", "al":
        data = {"pattern": "*", "target": "/about/", field: f"/members/{name}"}
        response = client.post(f"{APP_INDEX_URL}pin/add/", data, follow=True)
        texts.append(get_text(response).replace(f"/members/{name}", "GUESS"))
    assert texts[0] == texts[1]


def test_viewer_does_not_see_a_hidden_path_inside_a_pattern(site_pages):
    mine_site({"/members/jo/ /about/": 1})
    Block.objects.bulk_create(Block(pattern=pattern) for pattern in ("/members/jo/*", "*/jo/", "/coast/*"))
    pin = Pin.objects.create(pattern="/members/jo*", target="/about/")
    urls = [f"{DASHBOARD_URL}steering/", f"{DASHBOARD_URL}steering/pins/{pin.pk}/", f"{APP_INDEX_URL}block/"]
    text = fetch_all_text(create_staff_client("view_dashboard", "view_block", "view_pin"), urls)
    assert "/coast/*" in text
    assert "/jo" not in text


def test_assets_have_the_nonce_and_breadcrumbs_are_a_list(site_pages, admin_client, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE[:-1], "django.middleware.csp.ContentSecurityPolicyMiddleware"]
    settings.SECURE_CSP = {"default-src": [CSP.NONCE]}
    [engine] = django_settings.TEMPLATES
    processors = [*engine["OPTIONS"]["context_processors"], "django.template.context_processors.csp"]
    settings.TEMPLATES = [engine | {"OPTIONS": {"context_processors": processors}}]
    with leases.acquire_lease("mine"):
        assert TaskLease.objects.get(name="mine").is_held
        for url in APP_INDEX_URL, DASHBOARD_URL:
            response = admin_client.get(url)
            nonce = response["Content-Security-Policy"].split("nonce-")[1].rstrip("'")
            assert f'recommender/admin.css" nonce="{nonce}"' in response.text
            assert f'recommender/admin.js" defer nonce="{nonce}"' in response.text
            assert '<ol class="breadcrumbs">' in response.text


def test_seed_items_are_not_stored(site_pages, admin_client, client):
    site_pages["/about/"].tag = '{% recommendations seed_items="/coast/kelp/" %}'
    mine_site()
    client.get("/about/", headers={"user-agent": AGENT})
    assert not RenderedLists.objects.filter(queries__contains="kelp").exists()
    assert "This list depends on the visitor" in get_text(admin_client.get(get_report_url("/about/")))
