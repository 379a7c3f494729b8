import pytest

from recommender.analytics.aggregation import aggregate_visits, prune_totals
from recommender.analytics.experiments import MAX_VISIT_LENGTH, get_latest_experiment
from recommender.analytics.statistics import Group
from recommender.capture import log
from recommender.capture.finished import FinishedVisit, Step
from recommender.models.analytics import (
    ALL_WEEKS,
    DayTotal,
    ExperimentTotal,
    ListTotal,
    PageTotal,
    PositionTotal,
)
from recommender.models.pages import Page, Status
from recommender.time_units import DAY

pytestmark = pytest.mark.django_db


@pytest.fixture
def pages():
    return [Page.objects.create(path=f"/{name}/", status=Status.PUBLIC) for name in "abc"]


def make_step(page, *shown, clicked=(), day=100, reason="next"):
    links = [(link.id, position, reason) for position, link in enumerate(shown)]
    return Step(day * DAY, page.path, shown=links, clicked={link.id for link in clicked}, page=page.id)


def get_window_totals():
    rows = PageTotal.objects.filter(week=ALL_WEEKS).values_list(
        "page", "shown", "clicked", "inbound_shown", "inbound_clicked"
    )
    return {page: tuple(counts) for page, *counts in rows}


def test_batches_are_summed_by_day_position_and_page(pages):
    a, b, c = pages
    aggregate_visits(
        [
            FinishedVisit(
                "", [make_step(a, b, c, clicked=[c]), make_step(c, b, reason="popular"), make_step(b)]
            )
        ]
    )
    aggregate_visits([FinishedVisit("", [make_step(a, b, c, clicked=[b])])])
    assert list(
        DayTotal.objects.values_list(
            "day", "bounces", "views", "views_with_links", "views_with_learned_links"
        )
    ) == [(100, 1, 4, 3, 2)]
    assert set(PositionTotal.objects.values_list("position", "reason", "shown", "clicked")) == {
        (0, "next", 2, 1),
        (1, "next", 2, 1),
        (0, "popular", 1, 0),
    }
    assert get_window_totals() == {a.id: (4, 2, 0, 0), b.id: (0, 0, 3, 1), c.id: (1, 0, 2, 1)}


def test_click_counts_once_and_only_for_a_shown_link(pages):
    a, b, c = pages
    aggregate_visits(
        [
            FinishedVisit("", [make_step(a, b, b, clicked=[b, c])]),
            FinishedVisit("", [make_step(a, b), make_step(b)]),
        ]
    )
    assert list(PositionTotal.objects.values_list("position", "shown", "clicked")) == [(0, 2, 1)]


def test_link_in_a_trail_and_then_in_a_list_counts_for_the_list(pages):
    a, b, c = pages
    lists = [
        log.ShownList([b.id, c.id], ["trail"] * 2, "trail count=2"),
        log.ShownList([c.id], ["next"], "next count=1"),
    ]
    aggregate_visits([log.build_visit([log.Event(0, 60, log.VIEW, "", a.path, lists=lists)], "")])
    assert dict(ListTotal.objects.values_list("label", "shown")) == {"trail count=2": 1, "next count=1": 1}


def test_trail_counts_as_learned_and_similar_does_not(pages):
    a, b, c = pages
    aggregate_visits(
        [FinishedVisit("", [make_step(a, b, reason="trail"), make_step(b, c, reason="similar")])]
    )
    assert DayTotal.objects.values_list("views_with_links", "views_with_learned_links").get() == (2, 1)


def test_totals_use_canonical_recommendable_pages(pages, configure):
    a, b, c = pages
    configure(EXCLUDE=["^/c/"])
    hidden_page = Page.objects.create(path="/reset/token/")
    merged_page = Page.objects.create(path="/old/", status=Status.MERGED, merged_into=a.id)
    aggregate_visits(
        [
            FinishedVisit(
                "", [make_step(page, b) for page in (hidden_page, merged_page, c, Page(id=0, path="/new/"))]
            )
        ]
    )
    assert get_window_totals() == {a.id: (1, 0, 0, 0), b.id: (0, 0, 4, 0)}


def test_pruning_keeps_the_newest_days_that_have_views(pages, configure):
    a, b, c = pages
    configure(WINDOW_DAYS=2, HOLDOUT=0.5)
    aggregate_visits([FinishedVisit("", [make_step(c, b, clicked=[b], day=5)], False)])
    aggregate_visits([FinishedVisit("", [make_step(a, b, day=day)], False) for day in (6, 50, 400)])
    prune_totals()
    prune_totals()
    for model in DayTotal, PositionTotal, ExperimentTotal:
        assert set(model.objects.values_list("day", flat=True)) == {50, 400}
    assert set(PageTotal.objects.values_list("week", flat=True)) == {ALL_WEEKS, 50 // 7, 400 // 7}
    assert get_window_totals() == {a.id: (2, 0, 0, 0), b.id: (0, 0, 2, 0)}


def test_the_holdout_counts_one_page_visits_and_caps_long_ones(pages, configure):
    a, b, _ = pages
    configure(HOLDOUT=0.5)
    lengths = [
        (1, True),
        (2, True),
        (1, False),
        (MAX_VISIT_LENGTH + 30, False),
        (4, None),
    ]
    aggregate_visits(
        [
            FinishedVisit("", [make_step((a, b)[i % 2]) for i in range(step_count)], held_out)
            for step_count, held_out in lengths
        ]
    )
    comparison = get_latest_experiment().pages
    assert comparison.held_out == Group(2, 3, 5)
    assert comparison.served == Group(2, 1 + MAX_VISIT_LENGTH, 1 + MAX_VISIT_LENGTH**2)


def test_changed_settings_start_a_new_experiment(pages, configure):
    assert get_latest_experiment() is None
    configure(HOLDOUT=0.1)
    aggregate_visits([FinishedVisit("", [make_step(pages[0])], True)] * 3)
    configure(HOLDOUT=0.5, HOLDOUT_RANKING="popular")
    assert get_latest_experiment().pages.held_out.visits == 0
    aggregate_visits([FinishedVisit("", [make_step(pages[0], day=101)], True)] * 2)
    configure(HOLDOUT=0)
    aggregate_visits([FinishedVisit("", [make_step(pages[0], day=102)], True)])
    experiment = get_latest_experiment()
    assert (experiment.pages.held_out.visits, experiment.ranking) == (2, "popular")
