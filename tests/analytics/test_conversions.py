import time

import pytest

from recommender.analytics import orders, traffic
from recommender.analytics.aggregation import aggregate_visits, prune_totals
from recommender.analytics.conversions import (
    ConversionSummary,
    query_totals,
    summarize_by,
    summarize_conversions,
)
from recommender.analytics.experiments import get_latest_experiment
from recommender.capture.finished import Conversion, FinishedVisit, Step
from recommender.models.analytics import TrafficTotal
from recommender.models.orders import Order
from recommender.models.pages import Page, Status
from recommender.time_units import DAY
from tests.dashboard.conftest import download_csv

pytestmark = pytest.mark.django_db
NOW = time.time()


@pytest.fixture
def page_ids():
    return {name: Page.objects.create(path=f"/{name}/", status=Status.PUBLIC).id for name in "abcd"}


@pytest.fixture
def make_step(page_ids):
    def make_step(name, seconds=0, clicked="", label="next"):
        step = Step(NOW + seconds, f"/{name}/", page=page_ids[name])
        step.shown = [(page_ids[target], position, "next") for position, target in enumerate("cd")]
        step.clicked = {page_ids[target] for target in clicked}
        step.list_labels = {page_id: label for page_id, *_ in step.shown}
        return step

    return make_step


def make_order(items, value, seconds=100, currency=""):
    return Conversion(NOW + seconds, "order", [f"/{item}/" for item in items], value, currency)


def test_conversion_is_attributed_to_the_last_earlier_click_on_one_of_its_items(make_step):
    steps = [make_step("a", 0, "c", "similar"), make_step("b", 10, "d", "trending"), make_step("a", 200, "c")]
    conversions = [make_order("ac", 10), make_order("cd", 20), make_order("ab", 40), make_order("", 80)]
    aggregate_visits([FinishedVisit("", steps, conversions=conversions)])
    assert {label: summary[:2] for label, summary in summarize_by("label", query_totals(), "").items()} == {
        "similar": (1, 10),
        "trending": (1, 20),
        "": (2, 120),
    }
    assert summarize_conversions(query_totals(), "") == ConversionSummary(4, 150, 2, 30)
    assert Order.objects.count() == 3


def test_click_on_a_translation_counts_for_the_item(make_step, page_ids):
    Page.objects.filter(path__in=["/b/", "/c/"]).update(translation_group=page_ids["b"])
    aggregate_visits([FinishedVisit("", [make_step("a", 0, "c")], conversions=[make_order("b", 5)])])
    assert summarize_conversions(query_totals(), "").attributed_value == 5


def test_summary_covers_the_last_days():
    aggregate_visits([FinishedVisit("", [], conversions=[make_order("", 1, 0), make_order("", 2, -9 * DAY)])])
    assert (
        summarize_conversions(query_totals(7), "").value,
        summarize_conversions(query_totals(), "").value,
    ) == (1, 3)


def test_holdout_counts_a_visit_once_and_caps_its_value(make_step, configure):
    configure(HOLDOUT=0.5)
    visits = [
        FinishedVisit("", [make_step("a")], False, conversions=[make_order("a", 5)] * 2) for _ in range(40)
    ]
    visits += [FinishedVisit("", [make_step("a")], True, conversions=[make_order("a", 10**6)])]
    aggregate_visits(visits + [FinishedVisit("", [make_step("a")], True)] * 3)
    experiment = get_latest_experiment()
    assert (experiment.conversions.served.mean, experiment.conversions.held_out.mean) == (1, 0.25)
    assert experiment.value.served.mean == 10
    assert 10 < experiment.value.held_out.total == experiment.value_cap < 12


def test_report_shows_conversions_by_list_as_attribution(make_step, admin_client, configure):
    configure(HOLDOUT=0.5)
    steps = [make_step("a", 0, "c", "similar count=2"), make_step("b", 1, "", "similar count=3")]
    aggregate_visits(
        [FinishedVisit("", steps, False, conversions=[make_order("ac", 1234.5), make_order("b", 1)])]
    )
    page = admin_client.get("/admin/recommender/dashboard/proof/").text
    for expected in "1,235.50", "1,234.50", "Attribution is not cause", "Conversion rate", "Value per visit":
        assert expected in page
    lists, strategies = (
        [",".join(row) for row in download_csv(admin_client, "/admin/recommender/dashboard/proof/", key)[1:]]
        for key in ("lists", "strategies")
    )
    assert lists == ["similar count=2,2,1,0.5,1,1234.5", "similar count=3,2,0,0.0,0,0.0"]
    assert strategies == ["similar,4,1,0.25,1,1234.5"]


def test_values_in_different_currencies_are_not_added(make_step, admin_client, configure):
    configure(HOLDOUT=0.5)
    pounds, yen = make_order("c", 10, currency="GBP"), make_order("c", 5000, currency="JPY")
    aggregate_visits(
        [
            FinishedVisit("", [make_step("a", 0, "c")], False, conversions=conversions)
            for conversions in ([pounds, yen], [pounds], [make_order("", 0)] * 3, [])
        ]
    )
    assert "worth 20.00\xa0GBP + 5,000.00\xa0JPY" in admin_client.get("/admin/recommender/").text
    url = "/admin/recommender/dashboard/proof/"
    assert '<option value="JPY">' in admin_client.get(url).text
    for query, currency, value in ("", "GBP", 20), ("?currency=JPY", "JPY", 5000), ("?currency=x", "GBP", 20):
        header, row = download_csv(admin_client, url + query, "conversion_names")
        assert (header[2], row) == (f"Value ({currency})", ["order", "6", f"{value}.0", "3", f"{value}.0"])
        assert download_csv(admin_client, url + query, "holdout")[1][3:] == ["0.75", str(value / 4)]


def test_renamed_page_keeps_its_clicks(make_step, page_ids, admin_client):
    aggregate_visits([FinishedVisit("", [make_step("a", 0, "c")])])
    Page.objects.filter(path="/c/").update(status=Status.MERGED, merged_into=page_ids["d"])
    rows = download_csv(admin_client, "/admin/recommender/dashboard/proof/", "targets")
    assert rows[1:] == [["/d/", "/d/", "2", "1", "0.5"]]
    assert (
        "50.0% of 2 impressions"
        in admin_client.get(f"/admin/recommender/dashboard/pages/{page_ids['d']}/").text
    )


def test_traffic_counts_one_page_visits_but_no_clicks_or_repeats(make_step, page_ids):
    clicked_step = make_step("c")
    clicked_step.from_recommendation = True
    aggregate_visits(
        [
            FinishedVisit("", [make_step("a")]),
            FinishedVisit("", [make_step("a"), clicked_step, make_step("a")]),
        ]
    )
    assert list(TrafficTotal.objects.values_list("page", "visits")) == [(page_ids["a"], 2)]


def test_imported_traffic_is_idempotent_and_never_lowers_a_count(page_ids):
    today = int(NOW) // DAY
    for count in 5, 5, 3:
        for day in today, today - 40:
            traffic.store_imported_traffic(day, {page_ids["a"]: count})
    assert list(TrafficTotal.objects.values_list("day", "visits")) == [(today, 5)]


def test_orders_expire_relative_to_the_newest(page_ids):
    ages = 1000, 1000 + orders.RETENTION_DAYS - 1, 1000 + orders.RETENTION_DAYS + 1
    aggregate_visits([FinishedVisit("", [], conversions=[make_order("ab", 1, -age * DAY) for age in ages])])
    prune_totals()
    assert Order.objects.count() == 2
