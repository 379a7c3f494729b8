"""A run that starts from stored counts publishes what a run from scratch would."""

import random

import pytest

from recommender import database
from recommender.mining import blend, network
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page, Status
from recommender.models.runs import Blob, RecommendationList, SiteRun
from recommender.models.visits import Visit
from recommender.pipeline import counting, learning, periods, planning, results, scheduler
from tests.pipeline import reference
from tests.pipeline.site import (
    EXAMPLE,
    add_visits,
    get_letters_by_id,
    get_or_create_page,
    load_published_rules,
    load_published_trails,
)

pytestmark = pytest.mark.django_db


def load_stored_visits(excluded=""):
    pages = {row.pk: row for row in Page.objects.all()}

    def get_letter(pk):
        row = pages.get(pk) and pages.get(pages[pk].merged_into or pk)
        return (
            row.path[1] if row and row.status in RECOMMENDABLE_STATUSES and row.path[1] != excluded else None
        )

    return [list(map(get_letter, database.unpack_integers(visit.pages))) for visit in Visit.objects.all()]


@pytest.mark.parametrize("seed", range(3))
def test_incremental_runs_match_the_reference(seed, configure, monkeypatch):
    monkeypatch.setattr(periods, "ID_RANGE_SIZE", 32)
    monkeypatch.setattr(counting, "MAX_BATCH_VISITS", 50)
    rng, today, confidence, excluded, incremental = random.Random(seed), 100, 0.01, "", 0

    def add_random_visits(count, day):
        add_visits([rng.sample("ABCDEFGH"[: rng.randint(4, 8)], 3) for _ in range(count)], day)

    for day in 97, 99, 100:
        add_random_visits(50, day)
    changes = ["few", "few", "day", "day", "past", "hide", "hide", "show", "merge", "purge", "delete", "set"]
    for change in ["few", *rng.sample(changes, len(changes)), "exclude", "few"]:
        one, other = rng.sample(list(Page.objects.filter(merged_into=None).order_by("id")), 2)
        today += change == "day"
        match change:
            case "few" | "day":
                add_random_visits(2 if change == "few" else 50, today)
            case "past":
                add_random_visits(4, today - rng.randint(1, 6))
            case "hide":
                Page.objects.filter(pk=one.pk).update(status=Status.HIDDEN)
            case "show":
                Page.objects.filter(status=Status.HIDDEN).update(status=Status.ALLOWED)
            case "merge":
                Page.objects.filter(pk=one.pk).update(status=Status.MERGED, merged_into=other.pk)
            case "purge":
                one.delete()
            case "delete":
                rng.choice(Visit.objects.order_by("id")).delete()
            case "set":
                confidence = 0.3
            case "exclude":
                excluded = one.path[1]
        configure(WINDOW_DAYS=4, MIN_CONFIDENCE=confidence, TRAIL_MAX_LINKS=2, EXCLUDE=[f"/{excluded}/"])
        run = scheduler.run_mining()
        visits = load_stored_visits(excluded)
        reference.assert_close(
            load_published_rules(), reference.compute_rules(visits, confidence=confidence)[0]
        )
        reference.assert_close(
            load_published_trails(), reference.compute_trails(reference.count_steps(visits), max_links=2)
        )
        name = get_letters_by_id()
        steps = {
            (name[a], name[b]): n
            for a, each in results.load_steps(name).items()
            for b, n in each.outgoing.items()
        }
        assert steps == reference.count_steps(visits), change
        incremental += bool(run and run.counts["visits_read"] < len(visits))
    assert incremental >= 4


def test_a_run_reads_only_the_new_visits_and_those_that_leave(configure):
    configure(WINDOW_DAYS=2)
    add_visits(EXAMPLE, 1)
    add_visits(EXAMPLE.split() * 20, 2)
    assert scheduler.run_mining().counts["visits_read"] == 210
    add_visits("AZ", 2)
    assert scheduler.run_mining().counts["visits_read"] == 1
    add_visits("AZ", 3)
    assert scheduler.run_mining().counts["visits_read"] == 2 + 10
    configure(ALPHA=0.9)
    assert scheduler.run_mining().counts["visits_read"] == 0
    assert scheduler.run_mining(force=True).counts["visits_read"] == 202


def test_a_visit_committed_late_with_an_earlier_id_is_counted():
    late = add_visits("AE " + EXAMPLE)[0]
    Visit.objects.filter(pk=late.pk).delete()
    scheduler.run_mining()
    late.save(force_insert=True)
    add_visits("AE")
    scheduler.run_mining()
    reference.assert_close(load_published_rules(), reference.compute_rules(load_stored_visits())[0])
    assert ("A", "E") in load_published_rules()


def test_run_restarts_when_visits_change_concurrently(monkeypatch):
    first, create_plan = add_visits(EXAMPLE)[0].pk, planning.create_plan

    def delete_visit_and_plan(*arguments):
        Visit.objects.filter(pk=first).delete()
        return create_plan(*arguments)

    monkeypatch.setattr(planning, "create_plan", delete_visit_and_plan)
    scheduler.run_mining()
    reference.assert_close(load_published_rules(), reference.compute_rules(EXAMPLE.split()[1:])[0])


def test_checkpoint_in_another_format_is_ignored():
    add_visits(EXAMPLE)
    scheduler.run_mining()
    SiteRun.objects.update(checkpoint={"format": 2, "blobs": {"totals": Blob.objects.first().key}})
    add_visits("AE AE")
    assert scheduler.run_mining().counts["visits_read"] == 12
    reference.assert_close(load_published_rules(), reference.compute_rules(load_stored_visits())[0])


def test_deleted_totals_are_recounted():
    add_visits(EXAMPLE)
    scheduler.run_mining()
    Blob.objects.all().delete()
    add_visits("AE AE")
    scheduler.run_mining()
    reference.assert_close(load_published_rules(), reference.compute_rules(load_stored_visits())[0])


def test_step_between_merged_pages_is_dropped():
    add_visits("AXB AXB XA")
    Page.objects.filter(path="/X/").update(status=Status.MERGED, merged_into=get_or_create_page("A").pk)
    assert scheduler.run_mining().counts["visits"] == 2
    assert results.load_steps([get_or_create_page("A").pk]) == {
        get_or_create_page("A").pk: ({get_or_create_page("B").pk: 2}, {})
    }


def test_only_stale_blend_lists_are_rebuilt_between_fits(monkeypatch):
    fits = []
    monkeypatch.setattr(
        blend,
        "fit_blend",
        lambda *_: (
            fits.append(1) or blend.BlendFit(blend.FitResult(network.create_default_model(), {}, 1, {}, True))
        ),
    )
    monkeypatch.setattr(learning, "ALWAYS_REBUILT_COUNT", 0)
    monkeypatch.setattr(learning, "ROTATION_RUNS", 10**9)
    # Far from the runs' ids, so that it is no page's turn.
    for number, letter in enumerate("ABCDEFGHZ"):
        Page.objects.create(
            id=10**6 + number, path=f"/{letter}/", status=Status.ALLOWED if letter < "Z" else Status.QUEUED
        )
    add_visits(["AB", "CD", "EF", "GH"] * 30)
    assert scheduler.run_mining().counts["blend_lists_made"] == 8
    add_visits("AC AC AC EZ EZ EZ")
    Page.objects.update(status=Status.ALLOWED)
    run = scheduler.run_mining()
    assert {
        get_letters_by_id()[row.page]
        for row in RecommendationList.objects.filter(kind="blend", first_generation=run.pk)
    } == set("ACEZ")
    assert (len(fits), run.counts["blend_lists_made"]) == (1, 4)
    Page.objects.filter(path="/G/").update(language="fr")
    assert (scheduler.run_mining().counts["blend_lists_made"], len(fits)) == (9, 1)
    add_visits(["AB"] * 25)
    assert (scheduler.run_mining().counts["blend_lists_made"], len(fits)) == (9, 2)
