"""USE_COOKIES = False, and HISTORY_RETENTION_DAYS."""

import time

import pytest
from django.apps import apps
from django.core.checks import run_checks

from recommender.capture.cookies import ENDPOINT_NAME, HISTORY_NAME, NAME
from recommender.models.visits import LiveVisit
from recommender.time_units import DAY
from tests.browsers import create_browser_client
from tests.serving.conftest import collect_paths, flush_buffers, get_letters, get_tokens, post_report

pytestmark = pytest.mark.usefixtures("letters")


@pytest.fixture
def without_cookies(configure):
    configure(USE_COOKIES=False)


def follow_link(client, path, referrer):
    return client.get(path, headers={"referer": referrer})


def test_cookieless_list_uses_a_same_origin_referrer_for_history_and_damping(without_cookies):
    client = create_browser_client()
    assert get_letters(client.get("/A/")) == "BC"
    assert get_letters(follow_link(client, "/B/", "http://testserver/A/")) == "DE"
    assert get_letters(follow_link(client, "/B/", "http://other.example/A/")) == "AC"
    slots = get_tokens(client.get("/public/"))
    response = post_report(client, path="/public/", slots=slots, referrer="http://testserver/A/", vary=True)
    assert get_letters(response.json()["slots"][0]) == "DE"
    assert not client.cookies


def test_cookieless_visits_are_grouped_behind_a_proxy_and_store_no_address_or_hash(without_cookies):
    addresses = "93.184.216.34", "93.184.216.35"
    first, second = (create_browser_client(x_forwarded_for=f"{address}, 10.0.0.1") for address in addresses)
    for client, path in (first, "/A/"), (second, "/C/"), (first, "/B/"), (second, "/D/"):
        client.get(path)

    def dump_tables():
        return repr(
            [list(model.objects.values_list()) for model in apps.get_app_config("recommender").get_models()]
        )

    flush_buffers()
    keys = list(LiveVisit.objects.values_list("key", flat=True))
    assert len(keys) == 2
    assert "93.184" not in dump_tables()
    assert collect_paths() == [["/A/", "/B/"], ["/C/", "/D/"]]
    assert not any(key in dump_tables() for key in keys)


def test_cookieless_visit_has_no_step_for_a_reload_and_a_gap_for_a_missed_page(without_cookies):
    client = create_browser_client()
    client.get("/A/")
    follow_link(client, "/B/", "http://testserver/A/")
    post_report(client, path="/A/", type="reload")
    follow_link(client, "/D/", "http://testserver/C/")
    assert collect_paths() == [["/A/", "/B/", "", "/D/"]]


@pytest.mark.parametrize(
    ("retention_days", "elapsed_days", "expected"), [(0, 1, "AB"), (7, 6, "CD"), (7, 8, "AB")]
)
def test_retained_history_persists_across_visits(
    configure, monkeypatch, retention_days, elapsed_days, expected
):
    configure(HISTORY_RETENTION_DAYS=retention_days)
    client, now = create_browser_client(), time.time()
    client.get("/A/")
    client.get("/B/")
    assert (HISTORY_NAME in client.cookies) == bool(retention_days)
    del client.cookies[NAME]
    monkeypatch.setattr(time, "time", lambda: now + elapsed_days * DAY)
    assert get_letters(client.get("/H/")) == expected
    viewed = post_report(client, path="/H/", strategy="recently_viewed").json()["links"]
    assert [link["url"] for link in viewed] == (["/B/", "/A/"] if expected == "CD" else [])


def test_history_cookie_expires_is_hidden_from_the_site_and_is_ignored_if_forged(configure):
    configure(HISTORY_RETENTION_DAYS=7)
    client = create_browser_client()
    cookie = client.get("/A/").cookies[HISTORY_NAME]
    assert (cookie["max-age"], cookie["httponly"]) == (str(7 * DAY), True)
    assert client.get("/cookies/").json() == [{}, None]
    client = create_browser_client()
    client.cookies[HISTORY_NAME] = "x" + cookie.value
    assert get_letters(client.get("/H/")) == "AB"


def test_history_cookie_moves_to_the_endpoint_with_the_visit(configure):
    configure(HISTORY_RETENTION_DAYS=7)
    client = create_browser_client()
    client.get("/A/")
    moved = post_report(client, path="/B/", vary=True).cookies
    assert {name for name, cookie in moved.items() if cookie["path"] == "/"} == {NAME, HISTORY_NAME}
    assert not moved[HISTORY_NAME].value
    # An uncached page's request has none of the endpoint's cookies, and starts a second history.
    other = create_browser_client()
    other.get("/C/")
    client.cookies[HISTORY_NAME] = other.cookies[HISTORY_NAME].value
    del client.cookies[ENDPOINT_NAME]
    viewed = post_report(client, path="/H/", strategy="recently_viewed").json()["links"]
    assert [link["url"] for link in viewed] == ["/C/", "/B/", "/A/"]


def test_retention_without_cookies_is_a_configuration_error(configure, without_cookies):
    configure(HISTORY_RETENTION_DAYS=7)
    assert any("HISTORY_RETENTION_DAYS" in message.msg for message in run_checks())
