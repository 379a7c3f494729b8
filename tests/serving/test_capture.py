import random
import time

import pytest
from django.contrib.auth.models import User
from django.test import Client

from recommender import database
from recommender.capture import backends, errors, log
from recommender.capture.admission import MAX_VIEWS
from recommender.models.pages import Page
from recommender.models.visits import Visit
from tests.browsers import create_browser_client
from tests.serving.conftest import (
    collect_paths,
    finish_visits,
    get_letters,
)

pytestmark = pytest.mark.django_db


def request_pages(client, *paths, **options):
    return [client.get(path, **options) for path in paths]


def test_visits_are_stored_in_order_without_reloads_or_bounces(each_backend):
    request_pages(create_browser_client(), "/A/", "/B/", "/B/", "/plain/", "/A/")
    request_pages(create_browser_client(), "/C/", "/C/")
    finish_visits()
    paths = dict(Page.objects.values_list("id", "path"))
    assert [paths[page] for page in database.unpack_integers(Visit.objects.get().pages)] == [
        "/A/",
        "/B/",
        "/plain/",
        "/A/",
    ]
    assert "/C/" not in paths.values()


@pytest.mark.parametrize("secure", [False, True])
def test_cookie_attributes(secure):
    first, second = request_pages(create_browser_client(), "/plain/", "/plain/", secure=secure)
    cookie = first.cookies["recommender"]
    assert (cookie["httponly"], cookie["samesite"], bool(cookie["secure"])) == (True, "Lax", secure)
    assert (cookie["max-age"], cookie["expires"], first["Cache-Control"]) == ("", "", "private")
    assert second["Cache-Control"] == "private"
    assert "Vary" not in first


def test_cookie_is_hidden_from_the_host():
    client = create_browser_client()
    client.get("/A/")
    assert client.get("/cookies/").json() == [{}, None]
    client.cookies["theme"] = "dark"
    assert client.get("/cookies/").json() == [{"theme": "dark"}, "theme=dark"]


@pytest.mark.parametrize(
    "headers",
    [
        {"user-agent": "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"},
        {"user-agent": "curl/8.5.0"},
        {"user-agent": ""},
        {"sec-purpose": "prefetch;prerender"},
        {"purpose": "prefetch"},
        {"sec-fetch-mode": "navigate", "sec-fetch-dest": "iframe"},
        {"sec-fetch-mode": "cors", "sec-fetch-dest": "empty"},
        {"hx-request": "true"},
        {"turbo-frame": "basket", "x-turbo-request-id": "1"},
        {"x-requested-with": "XMLHttpRequest"},
        {"sec-gpc": "1"},
        {"dnt": "1"},
    ],
    ids=str,
)
def test_untracked_request_gets_default_list_and_no_cookie(letters, headers):
    responses = request_pages(create_browser_client(**headers), "/A/", "/B/")
    assert [get_letters(response) for response in responses] == ["BC", "AC"]
    assert not any(response.cookies or "Cache-Control" in response for response in responses)
    assert collect_paths() == []


@pytest.mark.parametrize(
    "headers",
    [
        {"sec-fetch-mode": "navigate", "sec-fetch-dest": "document"},
        {"hx-request": "true", "hx-boosted": "true", "sec-fetch-mode": "cors", "sec-fetch-dest": "empty"},
        {"x-turbo-request-id": "1", "sec-fetch-mode": "cors"},
        {"sec-fetch-mode": "navigate", "sec-fetch-dest": "empty"},
        {"dnt": "0"},
    ],
    ids=str,
)
def test_navigation_is_recorded(headers):
    request_pages(create_browser_client(**headers), "/A/", "/B/")
    assert collect_paths() == [["/A/", "/B/"]]


def test_only_html_pages_outside_admin_and_exclude_are_recorded(configure):
    configure(EXCLUDE=["^/any/café/"])
    client = create_browser_client()
    request_pages(client, "/A/", "/json/", "/gone/", "/admin/login/", "/any/caf%C3%A9/", "/B")
    client.post("/C/")
    client.head("/D/")
    request_pages(client, "/stream/")
    assert collect_paths() == [["/A/", "/stream/"]]


def test_not_modified_response_is_a_page_view(settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.http.ConditionalGetMiddleware"]
    client = create_browser_client()
    etag = client.get("/plain/")["ETag"]
    client.get("/A/")
    assert client.get("/plain/", headers={"if-none-match": etag}).status_code == 304
    for path, accept in ("/plain/", "text/css,*/*;q=0.1"), ("/script.js", "*/*"):
        client.get("/B/")
        assert client.get(path, headers={"if-none-match": "*", "accept": accept}).status_code == 304
    assert collect_paths() == [["/plain/", "/A/", "/plain/", "/B/"]]


def test_only_listed_query_parameters_are_kept(configure):
    configure(QUERY_PARAMETERS=["id", "cat"])
    request_pages(create_browser_client(), "/A/?token=secret", "/B/?utm=x&id=7&cat=a b")
    assert collect_paths() == [["/A/", "/B/?cat=a+b&id=7"]]


def test_timeout_ends_visit_without_a_worker(each_backend, letters, monkeypatch):
    client = create_browser_client()
    request_pages(client, "/A/", "/B/")
    future_time = time.time() + 1801
    monkeypatch.setattr(time, "time", lambda: future_time)
    assert get_letters(request_pages(client, "/C/", "/D/")[0]) == "AB"
    assert collect_paths() == [["/A/", "/B/"], ["/C/", "/D/"]]


def test_lowering_timeout_does_not_split_logged_visits(configure, monkeypatch):
    client = create_browser_client()
    client.get("/A/")
    future_time = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: future_time)
    client.get("/B/")
    configure(VISIT_TIMEOUT=1)
    assert collect_paths() == [["/A/", "/B/"]]


def test_visit_over_max_views_is_dropped():
    paths = ["/A/", "/B/"] * MAX_VIEWS
    backends.write_events(
        [("a", log.Event(time.time() + index, 1800, log.VIEW, "", path)) for index, path in enumerate(paths)]
    )
    finish_visits()
    assert Visit.objects.count() == 0


def test_consent_hook_decides_and_exception_means_no(configure, letters):
    configure(CONSENT=lambda request: {"yes": True, "no": False}[request.COOKIES["consent"]])
    for consent, second_list in ("yes", "DE"), ("no", "AC"), ("garbled", "AC"):
        client = create_browser_client()
        client.cookies["consent"] = consent
        assert get_letters(request_pages(client, "/A/", "/B/")[1]) == second_list
        assert ("recommender" in client.cookies) == (consent == "yes")
    assert collect_paths() == [["/A/", "/B/"]]


def test_skip_staff_does_not_touch_the_session(configure):
    configure(SKIP_STAFF=True)
    for is_staff in True, False:
        client = create_browser_client()
        client.force_login(User.objects.create(username=str(is_staff), is_staff=is_staff))
        before, _, after = request_pages(client, "/A/", "/user/", f"/any/{is_staff}/")
        assert "Vary" not in before
        assert "Vary" not in after
    assert collect_paths() == [["/A/", "/user/", "/any/False/"]]


def test_malformed_requests_cause_no_error(each_backend, letters):
    generator = random.Random(4)
    substrings = [
        "%00",
        "%ff",
        "%0a",
        "%09",
        "é",
        "%",
        "%2F",
        "'",
        '"',
        "<",
        "\\",
        "a" * 3000,
        ";",
        "=",
        "%0c",
    ]
    client = create_browser_client()
    for _ in range(29):
        url_text = "".join(generator.choices(substrings, k=3))
        header_text = "".join(
            generator.choices(["\0", "\xff", "\t", "recommender=", ";", "a" * 9000, '"', "="], k=4)
        )
        assert client.get(f"/any/{url_text}/?{url_text}").status_code in (200, 404)
        assert (
            Client(HTTP_COOKIE=header_text, HTTP_USER_AGENT=header_text)
            .get("/A/", HTTP_COOKIE=header_text)
            .status_code
            == 200
        )
    assert max(map(len, collect_paths())) > 5
    assert errors.summaries == {}
