import io
import json

import numpy as np
import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from recommender import database, explain, recommend_for
from recommender.mining.evaluation import replay_visits
from recommender.mining.visits import GAP, Visits
from recommender.models.pages import Page, PageContent, Status
from recommender.models.state import State
from recommender.pipeline import scheduler
from tests.mining.sites import simulate_topic_visits
from tests.pipeline.site import EXAMPLE, add_visits


def run_evaluate_command(*arguments):
    output = io.StringIO()
    call_command("recommender_evaluate", *arguments, stdout=output)
    return output.getvalue()


def evaluate_by_case(*arguments):
    report = json.loads(run_evaluate_command(*arguments, "--json"))
    return report, {(result["ranking"], result["damping_pages"]): result for result in report["results"]}


def write_visits(file, visits):
    rows = (f"{number},/{page}/\n" for number, visit in enumerate(visits) for page in visit)
    file.write_text("visit,path\n" + "".join(rows))
    return str(file)


def test_metrics_of_a_worked_example():
    lists = {0: [2, 1], 1: [5], 2: [6], GAP: [4]}
    # A hit at rank 2, a miss that was offered before, a seen page, a gap, and a hit at rank 1.
    result = replay_visits(
        lambda visit, shown: lists[visit[-1]], Visits.from_lists([[0, 1, 2, 0, GAP, 4]], 7)
    )
    assert (result.step_count, result.page_count) == (3, 5)
    assert (result.hit_rate.value, result.mrr.value, result.offered.value) == (2 / 3, 1 / 2, 1)


def test_interval_coverage_with_correlated_steps():
    random, covered_count = np.random.default_rng(0), 0
    for _ in range(200):
        visits = [[0, 1, 2, 3, 4] if hits else [5, 6, 7, 8, 9] for hits in random.random(50) < 0.3]
        rate = replay_visits(lambda visit, shown: [1, 2, 3, 4], Visits.from_lists(visits, 10)).hit_rate
        covered_count += rate.low <= 0.3 <= rate.high
    assert 180 <= covered_count <= 198


def test_files_score_what_recommend_for_serves(db, configure, tmp_path):
    configure(TRUSTED=[".*"])
    visits, held_out = simulate_topic_visits(150), simulate_topic_visits(25, seed=1)
    train, test = (np.split(visit_set.pages, visit_set.starts[1:-1]) for visit_set in (visits, held_out))
    files = write_visits(tmp_path / "train.csv", train), write_visits(tmp_path / "test.csv", test)
    report, cases = evaluate_by_case(*files)
    assert (report["train_visits"], report["test_visits"], len(cases)) == (150, 25, 10)
    assert not Page.objects.exists()
    call_command("recommender_import", files[0], verbosity=0)
    scheduler.run_mining()

    def recommend_served(visit, shown):
        earlier = [[f"/{page}/" for page in links] for links in shown]
        return [
            int(link.url.strip("/")) for link in recommend_for([f"/{page}/" for page in visit], 5, earlier)
        ]

    for ranking, damping in ("blend", 0), ("blend", 3), ("complex", 3):
        configure(RANKING=ranking, DAMPING_PAGES=damping)
        assert cases[ranking, damping]["mrr"] == replay_visits(recommend_served, held_out).mrr._asdict()


def test_a_page_that_training_never_saw_is_a_miss(db, tmp_path):
    report, cases = evaluate_by_case(
        write_visits(tmp_path / "a.csv", ["AB"] * 3), write_visits(tmp_path / "b.csv", ["AB", "AC"])
    )
    assert report["steps"] == 2
    assert {case["hit_rate"]["value"] for case in cases.values()} == {0.5}


def test_stored_visits_are_split_by_time_and_nothing_is_written(db):
    add_visits("AC AC", day=101)
    add_visits("AB " * 8, day=100)
    with CaptureQueriesContext(connection) as queries:
        report, cases = evaluate_by_case("--count", "1")
    assert (report["train_visits"], report["steps"]) == (8, 2)
    assert cases["blend", 0]["hit_rate"]["value"] == 0
    assert all(query["sql"].lstrip().startswith("SELECT") for query in queries)
    assert "blend            100.0 (" in run_evaluate_command()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no page that may be shown"),
        (["one.csv"], "a training file and a test file"),
        (["missing.csv", "missing.csv"], "missing.csv"),
        (["--count", "0"], "from 1 to"),
    ],
)
def test_invalid_arguments_raise_command_error(db, arguments, message):
    with pytest.raises(CommandError, match=message):
        run_evaluate_command(*arguments)


def test_insufficient_visits_raise_command_error(db, tmp_path):
    add_visits("AB")
    with pytest.raises(CommandError, match="to test on"):
        run_evaluate_command()
    with pytest.raises(CommandError, match="to learn from"):
        run_evaluate_command(write_visits(tmp_path / "a.csv", []), write_visits(tmp_path / "b.csv", ["AB"]))


def test_explaining_a_complex_rule(db, configure):
    configure(RANKING="complex", MIN_CONFIDENCE=0.3, MIN_INDIRECT_CONFIDENCE=0.09)
    add_visits(EXAMPLE)
    scheduler.run_mining()
    assert explain(["/A/"], "/B/").shares == pytest.approx({"direct": 6 / 7, "indirect": 1 / 7})
    result = explain(["/A/"], "/D/")
    assert result.shares == {"indirect": 1}
    assert result.transitive == [("/B/", 3 / 4, 2 / 5), ("/C/", 1 / 2, 1 / 2)]
    assert explain(["/A/"], "/E/").shares == {"popular": 1}

    Page.objects.filter(path="/B/").update(status=Status.HIDDEN)
    State.invalidate_caches()
    assert [via.path for via in explain(["/A/"], "/D/").transitive] == ["/C/"]
    assert explain(["/A/"], "/B/") == explain(["/A/"], "/nowhere/") == explain(["/A/"], "/A/")


def test_explaining_the_blend(db):
    add_visits("ABC DBE " * 10)
    scheduler.run_mining()
    alone, after = explain(["/B/"], "/C/").shares, explain(["/A/", "/B/"], "/C/").shares
    assert next(iter(alone)) == "next"
    assert after.keys() - alone.keys() == {"pair", "earlier"}
    assert sum(alone.values()) == pytest.approx(1) == sum(after.values())
    assert explain(["/B/", "/unknown/"], "/C/").shares == {"earlier": 1}
    assert explain([], "/C/").shares == {"popular": 1}


def test_unlinked_hit_rate_covers_only_steps_that_the_page_does_not_link_to(db):
    add_visits("AB AB AB AC DE DE " * 4, day=100)
    add_visits("AB AB AC BA DE EA", day=101)
    assert "unlinked" not in run_evaluate_command()
    ids = {path.strip("/"): page_id for path, page_id in Page.objects.values_list("path", "id")}
    # D and E were never crawled. B does not link back to A.
    for page, links in {"A": "B", "B": ""}.items():
        packed = database.pack_integers([ids[link] for link in links])
        PageContent.objects.create(page_id=ids[page], text="", links=packed, main_links=packed)
    report, cases = evaluate_by_case("--count", "1")
    assert (report["steps"], report["unlinked_steps"]) == (6, 2)
    # A's list holds B and misses C; B's holds A.
    assert cases["direct", 0]["unlinked_hit_rate"]["value"] == 1 / 2
    assert "hit rate, unlinked" in run_evaluate_command()
