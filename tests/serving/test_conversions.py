"""`record_conversion`, from the call to the finished visit."""

from contextlib import suppress
from decimal import Decimal
from types import SimpleNamespace

import pytest
from django.db import transaction
from django.http import HttpResponse
from django.urls import path
from django.utils.safestring import SafeString

from recommender import Link, recommend, record_conversion
from recommender.analytics.aggregation import aggregate_visits
from recommender.analytics.conversions import query_totals, summarize_by
from recommender.capture import backends, errors
from tests.browsers import create_browser_client
from tests.serving import site
from tests.serving.conftest import capture_statements, finish_visits, post_report, publish_letters

pytestmark = pytest.mark.django_db(transaction=True)


def check_out(request):
    with suppress(ZeroDivisionError), transaction.atomic():
        record_conversion(request, "order", ["/A/", Link("/B/", "B"), "/A/"], Decimal("12.50"))
        1 / int(request.POST.get("paid", 1))
    return HttpResponse(str(recommend(request)) if "links" in request.GET else "")


class ShopUrls:
    urlpatterns = [path("checkout/", check_out), *site.urlpatterns]


@pytest.fixture(autouse=True)
def _use_shop(settings, _use_test_site):
    settings.ROOT_URLCONF = ShopUrls
    publish_letters()


def list_conversions():
    return [
        (len(visit.steps), *conversion[1:4]) for visit in finish_visits() for conversion in visit.conversions
    ]


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize("use_cookies", [True, False])
def test_order_joins_its_visit_and_is_attributed_to_the_clicked_list(configure, use_cookies):
    configure(USE_COOKIES=use_cookies)
    client = create_browser_client()
    client.get("/A/")
    post_report(client, path="/A/", click="/B/")
    client.get("/B/")
    client.post("/checkout/")
    aggregate_visits(finish_visits())
    assert summarize_by("label", query_totals(), "") == {"next count=2": (1, 12.5, 1, 12.5)}


def test_rolled_back_order_does_not_count():
    create_browser_client().post("/checkout/", {"paid": 0})
    assert list_conversions() == []


def test_order_without_a_tracked_visitor_counts_outside_any_visit():
    client = create_browser_client()
    client.get("/A/")
    client.post("/checkout/", headers={"sec-gpc": "1"})
    record_conversion(None, "webhook")
    assert sorted(list_conversions()) == [(0, "order", ["/A/", "/B/"], 12.5), (0, "webhook", [], 0)]


def test_order_is_stored_when_its_visit_is_dropped(configure, admin_user):
    configure(SKIP_STAFF=True)
    client = create_browser_client()
    client.force_login(admin_user)
    client.get("/user/")
    client.post("/checkout/")
    assert list_conversions() == [(0, "order", ["/A/", "/B/"], 12.5)]


@pytest.mark.parametrize(
    ("items", "value", "expected"),
    [
        ([SafeString("/A/"), object(), "sku-1"], 5, (["/A/"], 5)),
        ((1 / 0 for _ in "x"), 5, ([], 5)),
        *(("/A/", value, (["/A/"], 0)) for value in ("much", float("nan"), -1, [1])),
    ],
)
def test_bad_argument_is_reported_and_the_rest_is_recorded(items, value, expected):
    record_conversion(None, "order\0", items, value)
    assert errors.summaries["error"].count
    assert list_conversions() == [(0, "order", *expected)]


def test_currency_comes_from_the_argument_or_the_value():
    record_conversion(None, "order", value=5, currency="eur")
    record_conversion(None, "order", value=SimpleNamespace(amount=Decimal(7), currency="JPY"))
    recorded = {conversion[3:] for visit in finish_visits() for conversion in visit.conversions}
    assert recorded == {(5, "EUR"), (7, "JPY")}


def test_checkout_makes_no_query(background_threads):
    with capture_statements() as statements:
        record_conversion(None, "order", ["/A/", "/B/"], 1)
    assert statements == []
    assert len(list_conversions()) == 1


def test_conversions_outside_a_request_are_written_before_the_call_returns(background_threads, monkeypatch):
    monkeypatch.setattr(backends.event_buffer, "_max_size", 2)
    for _ in range(10):
        record_conversion(None, "order")
    assert backends.get_backend().count_visits() == 10


@pytest.mark.parametrize(("report_count", "step_count"), [(0, 0), (1, 2), (2, 2)])
def test_order_without_the_visits_cookie_counts_once(report_count, step_count):
    client = create_browser_client(x_varnish="1")
    post_report(client, path="/A/")
    cookie = create_browser_client(x_varnish="1").post("/checkout/").cookies["recommender_conversion"]
    assert (cookie["path"], cookie["httponly"]) == ("/recommender/links/", True)
    # Two tabs may both send the cookie.
    for _ in range(report_count):
        client.cookies[cookie.key] = cookie.value
        post_report(client, path="/B/")
    assert [conversion[0] for conversion in list_conversions()] == [step_count]


def test_order_joins_its_visit_after_an_untagged_page_began_a_duplicate():
    client, checkout_client = create_browser_client(), create_browser_client()
    post_report(client, path="/public/", vary=True)
    checkout_client.get("/plain/")
    checkout_client.post("/checkout/")
    for name in "recommender", "recommender_conversion":
        client.cookies[name] = checkout_client.cookies[name].value
    post_report(client, path="/B/")
    assert [conversion[0] for conversion in list_conversions()] == [2]


@pytest.mark.parametrize(("method", "headers"), [("post", {"dnt": "1"}), ("get", {"x_amz_cf_id": "1"})])
def test_order_sets_no_cookie_that_is_refused_or_may_be_shared(method, headers):
    assert not getattr(create_browser_client(**headers), method)("/checkout/?links").cookies
