import random
import time

import pytest
from django.test import Client

from recommender.analytics.aggregation import aggregate_visits
from recommender.capture import collector
from recommender.capture.clients import compute_client_key
from recommender.capture.finished import Conversion, FinishedVisit, Step
from recommender.capture.quotas import BatchAdmission, prune_admission_state
from recommender.health import check_health
from recommender.models.admission import DailyHopCounts, DailyQuota
from recommender.models.analytics import TrafficTotal
from recommender.models.pages import Page
from recommender.models.visits import Visit
from recommender.time_units import DAY
from tests.browsers import AGENT
from tests.serving.conftest import finish_visits, publish_letters

pytestmark = pytest.mark.django_db
ATTACKER = "198.51.100.66"


def build_visit(pages, address=ATTACKER, agent="", day=100, interval=10, forwarded=""):
    meta = {"REMOTE_ADDR": address, "HTTP_USER_AGENT": agent, "HTTP_X_FORWARDED_FOR": forwarded}
    steps = [Step(day * DAY + interval * index, f"/{page}/") for index, page in enumerate(pages)]
    return FinishedVisit("", steps, client_key=compute_client_key(meta, day * DAY))


def admit_visits(visits):
    admission = BatchAdmission(visits)
    admission.save()
    return admission.admitted


@pytest.fixture
def _other_clients():
    admit_visits([build_visit("xy", f"192.0.2.{n}") for n in range(20)])


@pytest.mark.parametrize("paths", [["/A/", "/B/"], ["/B/"]])
def test_fresh_cookies_and_forged_headers_add_five_visits(settings, monkeypatch, paths):
    settings.ROOT_URLCONF = "tests.serving.site"
    publish_letters()
    monkeypatch.setattr(collector, "BATCH_SIZE", 7)
    admit_visits([build_visit("x", "192.0.2.99", day=int(time.time()) // DAY)])
    for n in range(30):
        headers = {"user-agent": AGENT, "x-forwarded-for": f"192.0.2.{n}, {ATTACKER}"}
        client = Client(headers=headers)
        for path in paths:
            client.get(path)
    aggregate_visits(finish_visits())
    assert Visit.objects.count() == (5 if len(paths) > 1 else 0)
    assert TrafficTotal.objects.get(page=Page.objects.get(path="/B/").id).visits == 5
    report = check_health()
    assert report.figures["client_limit_visits"] == 25
    assert any("25 over one client's daily limit" in finding.message for finding in report.findings)


@pytest.mark.usefixtures("_other_clients")
def test_address_limit_spans_batches_and_resets_daily():
    counts = [
        len(admit_visits([build_visit("ab", agent=f"{batch} {n}") for n in range(10)])) for batch in range(3)
    ]
    assert counts == [10, 5, 0]
    assert len(admit_visits([build_visit("ab", agent=str(n), day=101) for n in range(30)])) == 15


@pytest.mark.usefixtures("_other_clients")
def test_office_counts_but_its_home_page_does_not_trend():
    rng = random.Random(1)
    admitted = admit_visits([build_visit(["home", *rng.sample(range(100), 2)]) for _ in range(60)])
    assert len(admitted) == 60
    assert sum(not visit.steps[0].is_repeat for visit in admitted) == 15


@pytest.mark.parametrize(("address", "min_share"), [("10.0.0.1", 1), ("198.51.100.1", 0.95)])
def test_proxy_that_hides_every_address_does_not_stop_learning(address, min_share):
    rng, weights = random.Random(1), [1 / rank for rank in range(1, 201)]
    visits = [
        build_visit(dict.fromkeys(rng.choices(range(200), weights, k=3)), address, str(n % 20))
        for n in range(2000)
    ]
    assert len(admit_visits(visits)) >= min_share * len(visits)


@pytest.mark.parametrize("proxy_count", [1, 2, 20])
def test_visitors_behind_public_proxies_all_count(proxy_count):
    visits = [
        build_visit("ab", f"198.51.100.{n % proxy_count}", forwarded=f"2001:db8:{n}::1") for n in range(300)
    ]
    assert len(admit_visits(visits)) == 300
    forged = [build_visit("ab", "198.51.100.0", forwarded=f"192.0.2.{n}, {ATTACKER}") for n in range(30)]
    assert len(admit_visits(forged)) == 5


@pytest.mark.usefixtures("_other_clients")
def test_forging_peer_is_limited_when_it_is_the_days_first():
    assert len(admit_visits([build_visit("ab", day=101, forwarded=f"192.0.2.{n}") for n in range(30)])) == 5


@pytest.mark.parametrize(
    ("page_count", "interval", "is_admitted"),
    [(100, 3, True), (20, 0.1, True), (40, 0.1, False), (900, 30, False)],
)
def test_automated_visit_is_refused_behind_a_proxy_too(page_count, interval, is_admitted):
    assert len(admit_visits([build_visit(range(page_count), "10.0.0.1", interval=interval)])) == is_admitted
    assert check_health().figures["automated_visits"] == (not is_admitted)


def test_conversion_of_a_refused_visit_is_kept():
    visit = build_visit(range(900))
    visit.conversions = [Conversion(0, "order")]
    assert [(item.steps, item.conversions) for item in admit_visits([visit])] == [([], visit.conversions)]


def test_quota_is_deleted_after_the_next_day():
    today = int(time.time()) // DAY
    admit_visits([build_visit("ab", day=today - age) for age in (2, 1, 0)])
    prune_admission_state()
    for model in DailyQuota, DailyHopCounts:
        assert sorted(model.objects.values_list("day", flat=True)) == [today - 1, today]
