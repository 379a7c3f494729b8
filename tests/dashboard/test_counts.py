"""The counts that the run stores for the dashboard, against a direct count of the visits."""

import random
from itertools import groupby

import pytest

from recommender import database
from recommender.models.pages import Page, PageContent, Status
from recommender.pipeline import results, scheduler, trail_walks
from tests.pipeline.site import add_visits, get_letters_by_id, get_or_create_page

pytestmark = pytest.mark.django_db


def generate_visits(seed, count):
    generator = random.Random(seed)
    fragments = ["ABC", "ABD", "EBC", "XA", "AM", "BCB", "DX", "CE"]
    return [
        "".join(page for page, _ in groupby("".join(generator.choices(fragments, k=generator.randint(1, 3)))))
        for _ in range(count)
    ]


def resolve_visit(visit):
    """M is merged into B."""
    return "".join(page for page, _ in groupby(visit.replace("M", "B")))


def count_occurrences(trail, visits):
    return sum(visit.startswith(trail, start) for visit in visits for start in range(len(visit)))


def load_walk_counts():
    letters = get_letters_by_id()
    return {"".join(map(letters.get, trail.page_ids)): trail.walk_count for trail in results.query_trails()}


@pytest.mark.parametrize("max_recounted_visits", [0, trail_walks.MAX_RECOUNTED_VISITS])
def test_traffic_and_walks_equal_a_direct_count(configure, monkeypatch, max_recounted_visits):
    monkeypatch.setattr(trail_walks, "MAX_RECOUNTED_VISITS", max_recounted_visits)
    configure(TRAIL_MIN_SUPPORT=0, TRAIL_MIN_CONFIDENCE=0.1)
    Page.objects.create(path="/X/", status=Status.HIDDEN)
    Page.objects.create(path="/M/", status=Status.MERGED, merged_into=get_or_create_page("B").pk)
    visits = []
    for seed, count in enumerate([300, 4, 4, 100]):
        add_visits(added := generate_visits(seed, count))
        visits += map(resolve_visit, added)
        scheduler.run_mining()
        for letter in "ABCDE":
            page = get_or_create_page(letter)
            assert (page.visits, page.page_views, page.entrances, page.exits) == (
                sum(letter in visit for visit in visits),
                count_occurrences(letter, visits),
                sum(visit[0] == letter for visit in visits),
                sum(visit[-1] == letter for visit in visits),
            )
        counted = {trail: count for trail, count in load_walk_counts().items() if count is not None}
        assert len(counted) > 10
        assert counted == {trail: count_occurrences(trail, visits) for trail in counted}
    assert None not in load_walk_counts().values()


def test_new_trail_on_a_large_site_has_no_count_until_the_next_full_count(configure, monkeypatch):
    monkeypatch.setattr(trail_walks, "MAX_RECOUNTED_VISITS", 0)
    configure(TRAIL_MIN_SUPPORT=0)
    add_visits(["ABC"] * 100)
    get_or_create_page("D")
    scheduler.run_mining()
    add_visits(["DAB"])
    scheduler.run_mining()
    assert load_walk_counts().items() >= {"AB": 101, "ABC": 100, "DA": None}.items()
    scheduler.run_mining(force=True)
    assert load_walk_counts().items() >= {"DAB": 1, "DABC": 0}.items()


def test_missing_links_follow_the_order_of_reading():
    # Every visit to a later page has the earlier ones, so each backward rule is the stronger.
    add_visits(["ABCDE"] * 30 + ["ABCD"] * 20 + ["ABC"] * 20 + ["AB"] * 20)
    for letter in "ABCDE":
        no_links = database.pack_integers([])
        PageContent.objects.create(
            page=get_or_create_page(letter), text=letter, links=no_links, main_links=no_links
        )
    scheduler.run_mining()
    letters = get_letters_by_id()
    pairs = {letters[source] + letters[rule.target] for source, rule in results.load_unlinked_rules("")}
    assert pairs == {"AB", "AC", "AD", "AE", "BC", "BD", "BE", "CD", "CE", "DE"}
