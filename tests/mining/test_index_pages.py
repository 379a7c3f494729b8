"""The blend on sites where visitors move between items through index pages."""

import numpy as np
import pytest

from recommender.mining import blend
from recommender.mining.candidates import MAX_INDEX_TARGETS
from recommender.mining.cooccurrence import count_cooccurrences, mark_first_views
from recommender.mining.steps import find_skipping_steps
from recommender.mining.visits import GAP, Visits
from recommender.ranking.codec import HEAD_SIZE
from tests.mining.sites import PublishedSite, make_site_metadata

PRODUCT_COUNT = 60


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        ([[0, 3, 1]], [(0, 1)]),
        ([[0, 3, 4, 1, 2, 3]], [(0, 1), (3, 1)]),
        ([[0, 3, 0]], []),
        ([[0, 3, GAP, 1], [0, GAP, 3, 1]], []),
        ([[0, 3], [1, 2], [4, 0]], []),
        ([[3, 4]], []),
        ([], []),
    ],
)
def test_steps_skip_index_pages_but_not_gaps_or_visit_boundaries(visits, expected):
    visits = Visits.from_lists(visits, 5)
    steps = find_skipping_steps(visits, np.arange(5) < 3, mark_first_views(visits))
    assert (
        list(zip(visits.pages[steps.source_views], visits.pages[steps.target_views], strict=True)) == expected
    )


def simulate_shop_visits(visit_count):
    """From product p, 60% go through a category to p + 7, 10% directly to p + 1, and the rest at random."""
    rng, visits = np.random.default_rng(0), []
    for _ in range(visit_count):
        visit = [int(rng.integers(PRODUCT_COUNT))]
        for draw in rng.random(3):
            category = PRODUCT_COUNT + int(rng.integers(4))
            offset = 1 if draw < 0.1 else 7 if draw < 0.7 else int(rng.integers(1, PRODUCT_COUNT))
            visit += [category] * bool(draw >= 0.1) + [(visit[-1] + offset) % PRODUCT_COUNT]
        visits.append(visit)
    return Visits.from_lists(visits, PRODUCT_COUNT + 4)


def test_product_reached_through_a_category_outranks_a_rarer_direct_link():
    visits = simulate_shop_visits(800)
    site = make_site_metadata(visits.page_count, is_item=np.arange(visits.page_count) < PRODUCT_COUNT)
    result = blend.fit_blend(count_cooccurrences(visits), visits, site).result
    assert result.accuracy["blend"] > result.accuracy["trails"] + 0.2
    for model in None, result.model:
        published = PublishedSite(visits, site, model)
        for product in range(PRODUCT_COUNT):
            ranked = [
                (page, reason) for page, _, reason in published.rank_pages(product) if page < PRODUCT_COUNT
            ]
            assert ranked[0] == ((product + 7) % PRODUCT_COUNT, "next")


def test_index_pages_do_not_displace_items_from_the_candidates():
    tags = range(50, 250)
    visits = Visits.from_lists([[0, tag] for tag in tags] * 5 + [[0, post] for post in range(1, 50)], 250)
    ranked = PublishedSite(visits, make_site_metadata(250, is_item=np.arange(250) < 50)).rank_pages(0)
    assert len(ranked) == HEAD_SIZE
    assert sum(page in tags for page, _, _ in ranked) == MAX_INDEX_TARGETS
