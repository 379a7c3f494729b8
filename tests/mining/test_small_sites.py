"""End-to-end tests on tiny sites with a known expected order, from an import to `recommend_for`."""

import io
import random
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import call_command

from recommender import recommend_for
from tests.mining.test_evaluation import evaluate_by_case, write_visits


@pytest.fixture
def mine_visits(db, configure, tmp_path):
    def mine_visits(visits, days=0, **settings):
        configure(TRUSTED=[".*"], **settings)
        visits, now, rows = visits.split(), datetime.now(UTC), ["visit,path,time" if days else "visit,path"]
        for number, visit in enumerate(visits):
            start = now - timedelta(days * (1 - number / len(visits)), 3600)
            times = (f",{start + timedelta(0, view):%FT%TZ}" if days else "" for view in range(len(visit)))
            rows += [f"{number},/{page}/{time}" for page, time in zip(visit, times, strict=True)]
        (tmp_path / "visits.csv").write_text("\n".join(rows))
        call_command("recommender_import", tmp_path / "visits.csv", verbosity=0)
        call_command("recommender_mine", stdout=io.StringIO())

    return mine_visits


def get_links(visit):
    return recommend_for([f"/{page}/" for page in visit])


def get_order(visit):
    return "".join(link.url.strip("/") for link in get_links(visit))


@pytest.mark.parametrize("times", [1, 10, 100])
def test_the_page_that_always_comes_next_is_first(mine_visits, times):
    mine_visits("HCFADBGE " * times)
    assert "".join(get_order(page)[0] for page in "HCFADBG") == "CFADBGE"


@pytest.mark.parametrize("times", [2, 10, 150])
def test_the_last_two_pages_beat_a_likelier_link(mine_visits, times):
    mine_visits("ACD BCE BCE BCE " * times)
    assert [get_order(visit)[0] for visit in ("AC", "BC")] == ["D", "E"]


@pytest.mark.parametrize(("old", "new"), [(6, 4), (120, 30), (1350, 150)])
def test_drifted_page_ranks_its_new_target_first(mine_visits, tmp_path, old, new):
    mine_visits("AB " * old + "AC " * new, days=30)
    assert get_order("A") == "CB"
    assert get_links("A")[0].reason == "Often viewed next"
    test = write_visits(tmp_path / "test.csv", ["AC"])
    assert (
        evaluate_by_case(str(tmp_path / "visits.csv"), test, "--count=1")[1]["blend", 0]["hit_rate"]["value"]
        == 1
    )


@pytest.mark.parametrize(("major_count", "minor_count"), [(2, 1), (6, 3), (20, 10), (120, 30)])
def test_a_file_sorted_by_anything_but_time_ranks_by_counts(mine_visits, major_count, minor_count):
    mine_visits("AB " * major_count + "AC " * minor_count)
    assert get_order("A") == "BC"


def test_drift_on_some_pages_overrides_the_fitted_model(mine_visits):
    pages, rng, visits = "AQZHEMLCIUPKBWXGNRYD", random.Random(1), []
    for number in range(1500):
        visit = [rng.randrange(20)]
        for _ in range(3):
            step = 7 if number >= 1300 and visit[-1] % 4 == 0 else 3
            visit.append((visit[-1] + step) % 20 if rng.random() < 0.85 else rng.randrange(20))
        visits.append("".join(pages[page] for page in visit))
    mine_visits(" ".join(visits), days=30)
    assert [get_order(page)[0] for page in pages] == [
        pages[(n + (3 if n % 4 else 7)) % 20] for n in range(20)
    ]


def test_popular_pages_come_before_neighbours_in_the_alphabet(mine_visits):
    mine_visits("AB AB CD EF " + "YZ " * 9)
    assert get_order("A")[:3] == "BYZ"
    assert [link.reason for link in get_links("A")[1:3]] == ["Popular"] * 2
    assert get_order("?")[:2] == "YZ"


def test_scores_are_deterministic_and_proportional_to_probability(mine_visits):
    mine_visits("AB AC AB AD AB AC AB AB AC AB " * 100)
    first = get_links("A")
    assert [link.score / first[0].score for link in first] == pytest.approx([1, 1 / 2, 1 / 6], rel=0.25)
    call_command("recommender_mine", "--force", stdout=io.StringIO())
    assert get_links("A") == first


@pytest.mark.parametrize("current", ["F", "unknown"])
def test_complex_rules_of_earlier_pages_are_not_used(mine_visits, current):
    mine_visits("AB AB DE DE DE DF", RANKING="complex")
    assert get_order(["A", current])[:3] == "DEB"
    assert {link.reason for link in get_links(["A", current])} == {"Popular"}
