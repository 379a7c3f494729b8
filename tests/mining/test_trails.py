import random
from fractions import Fraction as F
from itertools import permutations

import numpy as np
import pytest
from scipy.sparse import csr_array

from recommender.mining import trails
from recommender.mining.trails import Thresholds
from tests.pipeline import reference

with_both_algorithms = pytest.mark.parametrize(
    "search", [trails.mine_incremental_step, trails.mine_depth_first]
)


def build_matrix(weights):
    pages = sorted({page for link in weights for page in link})
    steps = np.zeros((len(pages), len(pages)), np.int32)
    for (source, target), weight in weights.items():
        steps[pages.index(source), pages.index(target)] = weight
    return csr_array(steps), pages


def mine_trail_table(search, weights, thresholds, complete=True):
    steps, pages = build_matrix(weights)
    actual = search(steps, thresholds)
    assert actual.is_complete == complete
    rows = [
        row for g in actual.by_length for row in zip(g.pages.tolist(), g.confidence, g.support, strict=True)
    ]
    table = {tuple(pages[page] for page in trail): values for trail, *values in rows}
    assert len(table) == len(rows)
    return table


@with_both_algorithms
@pytest.mark.parametrize(
    ("kind", "supports"), [("mean", (8, 10, 6, 9, 8, 8)), ("minimum", (8, 10, 6, 8, 6, 6))]
)
def test_the_worked_example(search, kind, supports):
    weights = reference.count_steps(["ABCD", "ABCD", "ABCE", "BCD", "BCAB", "BF"])
    confidences = {"AB": 1, "BC": F(5, 6), "CD": F(3, 5), "ABC": F(5, 6), "BCD": F(1, 2), "ABCD": F(1, 2)}
    expected = {tuple(t): (c, F(s, 5)) for (t, c), s in zip(confidences.items(), supports, strict=True)}
    reference.assert_close(mine_trail_table(search, weights, Thresholds(0.5, 1, kind)), expected)


@with_both_algorithms
def test_the_values_in_the_papers_text(search):
    known = {"HA": 1, "AB": 3, "BC": 5, "BF": 1, "CD": 4, "CE": 2}
    weights = {tuple(link): n for link, n in known.items()} | {("X", other): 3 for other in "abcdefghi"}
    assert (len(weights), sum(weights.values())) == (15, 43)
    mean, minimum = (
        mine_trail_table(search, weights, Thresholds(0, 0, kind)) for kind in ("mean", "minimum")
    )
    assert mean["C", "E"] == pytest.approx([0.33, 0.70], abs=0.005)
    assert mean["B", "C", "D"] == pytest.approx([5 / 9, 1.57], abs=0.005)
    assert [mean[*"HABCD"][1], minimum[*"HABCD"][1]] == pytest.approx([1.13, 0.35], abs=0.005)


@with_both_algorithms
def test_trails_match_brute_force(search):
    rng, compared = random.Random(1), 0
    for _ in range(80):
        possible = list(permutations(range(rng.randint(2, 6)), 2))
        links = rng.sample(possible, min(len(possible), rng.randint(0, 9)))
        weights = {link: rng.choice([1, 1, 2, 3, 8]) for link in links}
        kind, longest = rng.choice(["mean", "minimum"]), rng.randint(1, 7)
        # Often put both thresholds exactly on a trail.
        values = list(reference.compute_trails(weights, 0, 0, kind, min(longest, 3)).values())
        confidence, support = map(float, rng.choice([(0, 0), (0.2, 1), (1, 0), (0.1, 0.5), *values[-4:]]))
        expected = reference.compute_trails(weights, confidence, support, kind, longest)
        reference.assert_close(
            mine_trail_table(search, weights, Thresholds(confidence, support, kind, longest)), expected
        )
        compared += len(expected)
    assert compared > 500


@with_both_algorithms
def test_a_ring_of_certain_links_is_walked_once_from_each_page(search):
    ring = {(page, (page + 1) % 20): 1 for page in range(20)}
    assert len(mine_trail_table(search, ring, Thresholds(max_links=1000))) == 20 * 20


@with_both_algorithms
@pytest.mark.parametrize(
    ("limit", "support"), [("MAX_EXTENSIONS", 5), ("MAX_EXTENSIONS", 0), ("MAX_TOTAL_LINKS", 0)]
)
def test_an_endless_search_stops_at_a_limit_and_says_so(search, limit, support, monkeypatch):
    monkeypatch.setattr(trails, limit, 3000)
    complete_graph = dict.fromkeys(permutations(range(8), 2), 1)
    actual = mine_trail_table(search, complete_graph, Thresholds(0, support, max_links=30), complete=False)
    assert len(actual) <= 3000 + len(complete_graph)
    assert bool(actual) == (support == 0)


def test_onward_trail_has_greatest_expected_length_and_no_repeats():
    steps, pages = build_matrix(reference.count_steps(["ABCD"] * 3 + ["ABA"] * 4 + ["AE"] * 3))
    onward = trails.select_onward_trails(trails.mine_incremental_step(steps, Thresholds(0.1, 0)), len(pages))
    onward_pages = [
        "".join(pages[page] for page in indices) for indices in np.split(onward.data, onward.indptr[1:-1])
    ]
    assert dict(zip(pages, onward_pages, strict=True)) == {"A": "BCD", "B": "CD", "C": "D", "D": "", "E": ""}
