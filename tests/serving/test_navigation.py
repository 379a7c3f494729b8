"""Reloads, tabs, Back, gaps and the cookie that tracks them."""

import random
import time
from types import SimpleNamespace

import pytest
from django.core.signing import Signer
from django.http import HttpResponse

from recommender import database
from recommender.capture import cookies, errors
from recommender.capture.cookies import PageView, VisitState
from recommender.middleware import RecommenderMiddleware
from recommender.models.overrides import Pin
from recommender.models.pages import Page
from recommender.models.runs import RecommendationList
from recommender.models.state import State
from recommender.models.visits import Visit
from tests.browsers import AGENT, create_browser_client
from tests.serving import site
from tests.serving.conftest import (
    collect_paths,
    finish_visits,
    get_letters,
    get_script_state,
    post_report,
)

pytestmark = pytest.mark.usefixtures("letters")
RELOAD = {"cache-control": "max-age=0"}


def open_page(client, name, source=None, template=None, **headers):
    if source is not None:
        headers["referer"] = f"http://testserver/{source}/".replace("testserver//", "testserver/")
    if template:
        headers["x-template"] = template
    return get_letters(client.get(f"/{name}/", headers=headers))


@pytest.mark.parametrize("reload_headers", [RELOAD, {}], ids=["marked", "unmarked"])
def test_tab_reload_adds_no_step_and_replaces_only_read_links(reload_headers):
    client = create_browser_client()
    assert open_page(client, "H") == "AB"
    # L₁ is always H's list, so the previous tab's links return with a damped score.
    assert [open_page(client, name, "H") for name in "AB"] == ["CD", "EF"]
    for _ in range(2):
        assert [open_page(client, name, "H", **reload_headers) for name in "AB"] == ["CD", "EF"]
    open_page(client, "C", "A")
    first, second = open_page(client, "A", "H", **reload_headers)
    assert (first in "EFG", second) == (True, "D")
    assert collect_paths() == [["/H/", "/A/", "/B/", "/C/"]]


def test_first_damped_list_is_the_referrers(configure):
    configure(DAMPING_PAGES=1)
    client = create_browser_client()
    assert [open_page(client, "A"), open_page(client, "H", "A"), open_page(client, "G", "A")] == [
        "BC",
        "DE",
        "DE",
    ]


def test_link_or_form_redirect_to_a_read_page_is_a_step():
    client = create_browser_client()
    for name, source, headers in ("A", None, {}), ("B", "A", {}), ("A", "B", RELOAD), ("B", "A", {}):
        open_page(client, name, source, **headers)
    assert collect_paths() == [["/A/", "/B/", "/A/", "/B/"]]


def test_reload_shows_a_new_pin():
    client = create_browser_client()
    open_page(client, "A")
    Pin.objects.create(pattern="/A/", target="/H/")
    State.invalidate_caches()
    assert open_page(client, "A", **RELOAD) == "HB"


def test_missed_page_view_is_stored_as_a_gap():
    client = create_browser_client()
    assert [open_page(client, "A"), open_page(client, "H", "any/prefetched")] == ["BC", "DE"]
    assert collect_paths() == [["/A/", "", "/H/"]]
    assert database.unpack_integers(Visit.objects.get().pages)[1] == 0


def test_origin_only_referrer_creates_no_gap():
    client = create_browser_client()
    for name in "ABC":
        open_page(client, name, "")
    assert collect_paths() == [["/A/", "/B/", "/C/"]]


def test_trail_ends_before_a_read_page():
    source, *page_ids = (Page.objects.get(path=f"/{letter}/").id for letter in "CDAB")
    data = database.pack_integers(page_ids)
    RecommendationList.objects.create(page=source, kind="trail", first_generation=1, data=data)
    client = create_browser_client()
    open_page(client, "A")
    assert [open_page(each, "C", template="{% trail %}") for each in (client, create_browser_client())] == [
        "D",
        "DAB",
    ]


@pytest.mark.parametrize("is_click_first", [True, False])
def test_click_after_the_visit_timeout_is_counted(monkeypatch, is_click_first):
    client = create_browser_client()
    open_page(client, "A")
    finish_visits()
    future_time = time.time() + 2000
    monkeypatch.setattr(time, "time", lambda: future_time)
    actions = [lambda: post_report(client, path="/A/", click="/C/"), lambda: open_page(client, "C", "A")]
    for action in actions if is_click_first else reversed(actions):
        action()
    [visit] = finish_visits()
    assert [(step.path, len(step.clicked), step.from_recommendation) for step in visit.steps] == [
        ("/A/", 1, False),
        ("/C/", 0, True),
    ]


def test_invalid_cookie_starts_a_new_visit():
    client = create_browser_client()
    client.get("/A/")
    valid = client.cookies["recommender"].value
    forged = [valid[:30] + "AB"[valid[30] == "A"] + valid[31:], valid[:-4], valid * 30, Signer().sign("x")]
    for value in [*forged, "7" * 32, "", "é", '"', "=" * 40]:
        response = create_browser_client().get("/B/", HTTP_COOKIE=f"recommender={value}")
        assert (get_letters(response), get_script_state(response)) == ("AC", "first")
    assert get_letters(create_browser_client().get("/B/", HTTP_COOKIE=f"recommender={valid}")) == "DE"
    assert errors.summaries == {}


def test_outside_tests_the_first_cookie_is_a_header(rf, monkeypatch):
    monkeypatch.setattr(cookies, "compat", SimpleNamespace(is_test_run=lambda: False))
    request, response = rf.get("/", secure=True, SERVER_NAME="localhost"), HttpResponse()
    for name in "ab":
        cookies.set_cookie(request, response, name, "1", "/path/", 60)
    assert response["Set-Cookie"] == "a=1; Path=/path/; HttpOnly; SameSite=Lax; Max-Age=60; Secure"
    assert (
        response.cookies.output()
        == "Set-Cookie: b=1; HttpOnly; Max-Age=60; Path=/path/; SameSite=Lax; Secure"
    )


@pytest.mark.parametrize("accepts_cookies", [True, False])
def test_first_page_and_its_report_count_once(accepts_cookies):
    client = create_browser_client()
    assert get_script_state(client.get("/A/")) == "first"
    if not accepts_cookies:
        client.cookies.clear()
    post_report(client, path="/A/", slots=[], first=True)
    assert collect_paths() == [["/A/"]]


def test_cookie_survives_key_rotation(settings):
    value = (state := VisitState(history=[1])).encode()
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "rotated"
    assert VisitState.decode(value) == state
    settings.SECRET_KEY_FALLBACKS = []
    assert VisitState.decode(value) is None


@pytest.mark.parametrize(
    ("damping_pages", "count", "min_history"), [(3, 5, 150), (15, 50, 50), (100, 1000, 50)]
)
def test_cookie_is_capped_and_keeps_the_newest_entries(configure, damping_pages, count, min_history):
    configure(DAMPING_PAGES=damping_pages)
    generator, state, history = random.Random(1), VisitState(), []
    for _ in range(200):
        history.append(generator.randrange(2**31))
        state.history.append(history[-1])
        state.views.append(PageView(len(history), 0, 0, {0: list(range(1, count + 1))}))
        value = state.encode()
        assert len(value) <= cookies.MAX_BYTES
        state = VisitState.decode(value)
        assert state.history == history[-len(state.history) :]
        assert (state.views[-1].path, state.views[-1].lists[0][:5]) == (len(history), [1, 2, 3, 4, 5])
    assert len(state.history) >= min_history


def test_wagtail_preview_keeps_its_default_list_and_records_nothing(rf):
    request = rf.get("/A/", headers={"user-agent": AGENT})
    request.is_dummy = True
    response = RecommenderMiddleware(site.serve_page)(request)
    assert (get_letters(response), get_script_state(response), collect_paths()) == ("BC", "stop", [])
