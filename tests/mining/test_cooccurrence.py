from collections import Counter
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest

from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.visits import GAP, Visits


def generate_visits(seed):
    random = np.random.default_rng(seed)
    lists = [random.integers(GAP, 6, random.integers(7)).tolist() for _ in range(random.integers(30))]
    visits = Visits.from_lists(lists, 7)
    return replace(visits, from_recommendation=random.random(len(visits.pages)) < 0.3)


@pytest.mark.parametrize("seed", range(20))
def test_counts_match_their_definitions(seed):
    visits = generate_visits(seed)
    counts = count_cooccurrences(visits)
    expected = {name: Counter() for name in vars(counts)}
    for first, last in pairwise(visits.starts):
        views = list(
            zip(visits.pages[first:last].tolist(), visits.from_recommendation[first:last], strict=True)
        )
        pages = {page for page, _ in views} - {GAP}
        if len(pages) >= 2:
            expected["visit_count"][0] += 1
            expected["cooccurrences"].update(product(pages, pages))
            expected["recommended_cooccurrences"].update(
                product(pages, {p for p, is_recommended in views if is_recommended} - {GAP})
            )
        for (source, _), (target, is_recommended) in pairwise(views):
            if source != target and GAP not in (source, target):
                expected["steps"][source, target] += 1
                expected["recommended_steps"][source, target] += is_recommended
    assert counts.visit_count == expected.pop("visit_count").total()
    assert {name: Counter(dict(getattr(counts, name).todok().items())) for name in expected} == expected


@pytest.mark.parametrize("seed", range(10))
def test_counts_add_up_over_a_split(seed):
    visits = generate_visits(seed)
    older, newer = count_cooccurrences(visits[:seed]), count_cooccurrences(visits[seed:])
    difference = older + newer + -count_cooccurrences(visits)
    assert (difference.visit_count, difference.nnz) == (0, 0)
