import random
import time

import pytest
from django.core.management import CommandError, call_command

from recommender import recommend_for
from recommender.models.admission import RefusedVisitCount
from recommender.models.analytics import TrafficTotal
from recommender.models.pages import Page
from recommender.time_units import DAY
from tests.importing.conftest import BROWSER, NOON, format_line, format_visit, get_timed_visits, get_visits

ATTACKER = "198.51.100.66"
OTHER_VISITS = "".join(format_visit("xy", 9 * n, address=f"192.0.2.{n}") for n in range(150))


def format_repeats(count, start=0, get_address=lambda _: ATTACKER, get_pages=lambda _: "ab"):
    """A new user agent starts a new visit, as a new cookie does."""
    return "".join(
        format_visit(get_pages(n), start + 30 * n, address=get_address(n), agent=f"{BROWSER} {n}")
        for n in range(count)
    )


def test_one_address_adds_a_pair_15_times_a_day(run_import):
    log = (
        OTHER_VISITS
        + format_repeats(100)
        + OTHER_VISITS.replace("05/Mar", "06/Mar")
        + format_repeats(100, DAY)
    )
    assert "170 left out: over one client's daily limit" in run_import(log)
    run_import(log)
    assert get_visits().count("ab") == 30
    assert RefusedVisitCount.objects.count_by_reason() == {"client_limit": 170}


def test_one_browser_adds_a_pair_5_times_a_day(run_import):
    run_import(OTHER_VISITS + "".join(format_visit("ab", 2000 * n, address=ATTACKER) for n in range(20)))
    assert get_visits().count("ab") == 5


@pytest.mark.parametrize(
    "variation",
    [{"get_address": lambda n: f"2001:db8::{n}"}, {"get_pages": lambda n: ["a", f"x{n}", "b"]}],
    ids=["ipv6 subnet", "page in between"],
)
def test_variation_does_not_evade_the_limit(run_import, variation):
    run_import(OTHER_VISITS + format_repeats(100, **variation))
    assert sum(visit.startswith("a") for visit in get_visits()) == 15


@pytest.mark.parametrize(
    ("peer", "hops"),
    [
        pytest.param("{}", "-", id="no proxy"),
        pytest.param("10.0.0.1", "{}", id="private proxy"),
        pytest.param("162.158.0.1", "{}", id="cloudflare"),
        pytest.param("203.0.113.200", "{}, 203.0.113.201", id="two public proxies"),
        pytest.param("{}", "{}, 203.0.113.201", id="restored address"),
    ],
)
def test_forged_forwarding_header_does_not_evade_the_limit(run_import, peer, hops):
    def format_forwarded(pages, start, client, forged=""):
        lines = format_visit(pages, start, address=peer.format(client))
        return lines.replace("\n", f' "{forged}{hops.format(client)}"\n')

    log = [format_forwarded("ab", n, ATTACKER, f"2001:db8:{n}::1, ") for n in range(100)]
    log += [format_forwarded("xy", 200 + n, f"192.0.2.{n}") for n in range(150)]
    run_import("".join(log))
    assert get_visits() == ["ab"] * 15 + ["xy"] * 150


def test_loop_within_one_visit_is_refused(run_import):
    run_import(OTHER_VISITS + format_visit("ab" * 100, address=ATTACKER))
    assert set(get_visits()) == {"xy"}


def test_office_behind_one_address_counts(run_import):
    rng = random.Random(1)
    run_import(OTHER_VISITS + format_repeats(80, get_pages=lambda _: ["home", *rng.sample(range(40), 3)]))
    assert len(get_visits()) == 150 + 80


def test_log_of_a_cdns_many_addresses_is_refused(run_import):
    log = format_repeats(400, get_address=lambda n: f"198.51.100.{n % 40}")
    with pytest.raises(CommandError, match="100% of the page views come from addresses that many user"):
        run_import(log)
    assert "Most page views come from shared addresses" in run_import(OTHER_VISITS + log)


def test_dry_run_records_no_refusal(run_import):
    run_import(OTHER_VISITS + format_repeats(20), dry_run=True)
    assert not RefusedVisitCount.objects.exists()


@pytest.mark.parametrize(
    ("page_count", "interval", "is_stored"),
    [
        (100, 4, True),
        (100, 0, True),
        (20, 1, True),
        (490, None, True),
        (100, 1, False),
        (900, 60, False),
        (900, None, False),
    ],
)
def test_visit_is_refused_by_pace_or_breadth(run_import, page_count, interval, is_stored):
    times = ["" if interval is None else NOON + interval * n for n in range(page_count)]
    run_import("visit,time,path\n" + "".join(f"1,{time},/{n}/\n" for n, time in enumerate(times)))
    assert [len(visit) for visit in get_timed_visits()] == [page_count] * is_stored
    assert RefusedVisitCount.objects.count_by_reason() == ({} if is_stored else {"automated": 1})


def test_burst_within_one_second_of_a_log_is_refused(run_import):
    run_import(OTHER_VISITS + "".join(format_line(f"/{n}/", address=ATTACKER) for n in range(40)))
    assert set(get_visits()) == {"xy"}


def test_imported_traffic_includes_one_page_visits_and_is_bounded(run_import):
    start = (int(time.time()) // DAY - 3) * DAY - NOON
    readers = "".join(format_visit("x", start + n, address=f"192.0.2.{n}") for n in range(150))
    log = readers + format_visit("xyx", start) + format_repeats(60, start, get_pages=lambda n: ["b", n])
    run_import(log)
    run_import(log)
    paths = dict(Page.objects.values_list("id", "path"))
    traffic = {paths[total.page]: total.visits for total in TrafficTotal.objects.all()}
    assert (traffic["/x/"], traffic["/y/"], traffic["/b/"]) == (151, 1, 15)


@pytest.mark.parametrize(("address_count", "is_first"), [(1, False), (500, True)])
def test_500_visits_steer_a_list_only_from_many_clients(run_import, configure, address_count, is_first):
    configure(TRUSTED=["^/"], RANKING="complex")
    rng, visits = random.Random(1), []
    for n in range(10_000):
        pages = [rng.randrange(200)]
        for _ in range(rng.randint(1, 3)):
            pages.append((pages[-1] + rng.choice([1, 1, 1, 2, 2, 3, 5, 8])) % 200)
        visits.append(format_visit(pages, 4 * n, address=f"2001:db8:{n}::1"))
    repeats = format_repeats(500, 0, lambda n: f"2001:db8:ffff:{n % address_count}::1", lambda _: [0, 100])
    run_import("".join(visits) + repeats)
    call_command("recommender_mine", verbosity=0)
    urls = [link.url for link in recommend_for(["/0/"], count=5)]
    assert len(urls) == 5
    assert urls[0] == "/100/" if is_first else "/100/" not in urls


def test_scraper_with_most_of_a_log_is_not_taken_for_a_proxy(run_import):
    assert "1 left out: too long" in run_import(OTHER_VISITS + format_visit(range(4000), address=ATTACKER))
    assert get_visits() == ["xy"] * 150
