import random
import struct

import pytest

from recommender.ranking.codec import decode_list
from recommender.ranking.damping import compute_damping_factors
from recommender.ranking.scoring import rank_pages
from tests.mining.sites import PublishedSite, simulate_topic_visits

A, B, C, D = 1, 2, 3, 4


def make_rule_list(*rows):
    """Each row is (target, complex confidence, direct confidence)."""
    targets, complex_, direct = zip(*rows, strict=True)
    size = len(rows)
    return decode_list(
        "complex", struct.pack(f"<{3 * size}d{size}i", *complex_, *direct, *[0.0] * size, *targets)
    )


FROM_A = make_rule_list((B, 7 / 16, 3 / 4), (C, 13 / 40, 1 / 2), (D, 11 / 80, 0))


def test_the_papers_damping_example():
    assert list(rank_pages([(A, FROM_A)], [], compute_damping_factors([[], [B], [C], [B]], 4))) == [
        (C, 13 / 80, "together"),
        (D, 11 / 80, "related"),
        (B, 21 / 256, "together"),
    ]
    assert compute_damping_factors([[], [B], [C], [B]], 4)[B] == 3 / 16


def test_lists_older_than_k_do_not_damp():
    assert next(rank_pages([(A, FROM_A)], [], compute_damping_factors([[], [], [B]], 2)))[:2] == (B, 7 / 16)
    assert next(rank_pages([(A, FROM_A)], [], compute_damping_factors([[B]], 0)))[:2] == (B, 7 / 16)


def test_under_complex_only_the_current_page_counts():
    assert list(rank_pages([(A, FROM_A), (9, None)], [], {})) == []
    assert [page for page, _, _ in rank_pages([(A, FROM_A), (9, make_rule_list((D, 0.1, 0.1)))], [], {})] == [
        D
    ]


def test_ties_go_by_id_even_when_damping_makes_them():
    assert [
        page
        for page, _, _ in rank_pages(
            [(A, make_rule_list((D, 0.5, 1), (B, 0.25, 1)))], [], compute_damping_factors([[], [D]], 2)
        )
    ] == [B, D]


def test_a_rule_of_no_confidence_is_not_offered():
    assert [page for page, _, _ in rank_pages([(A, make_rule_list((B, 0.5, 1), (C, 0.0, 0)))], [], {})] == [B]


def test_popular_pages_fill_and_are_damped_too():
    popular = [(5, 99), (A, 80), (B, 70), (6, 59), (7, 49), (8, 0)]
    links = list(rank_pages([(A, FROM_A)], popular, compute_damping_factors([[7], [5]], 3)))
    assert [page for page, _, _ in links] == [B, C, D, 6, 5, 8]
    assert links[4][1] / links[3][1] == pytest.approx(100 / 3 / 60)
    assert {reason for _, _, reason in links[3:]} == {"popular", "more"}


def test_with_no_history_the_popular_pages_come_in_order():
    assert [page for page, _, _ in rank_pages([], [(3, 0), (1, 0), (2, 0)], {})] == [3, 1, 2]


@pytest.fixture(scope="module")
def published():
    return PublishedSite(simulate_topic_visits(300))


@pytest.mark.parametrize("seed", range(25))
def test_the_blend_is_damped_like_the_rules(published, seed):
    rng = random.Random(seed)
    history = published.get_history(rng.choices(range(-1, 120), k=rng.randint(1, 35)))
    shown = [rng.sample(range(1, 121), 20) for _ in range(4)]
    popular = [(page, 200 - page) for page in range(1, 121)]
    links = list(rank_pages(history, popular, compute_damping_factors(shown, 3)))
    pages, scores = [link[0] for link in links], [link[1] for link in links]
    assert sorted(pages) == sorted(set(range(1, 121)) - {page for page, _ in history} - set(shown[0]))
    assert scores == sorted(scores, reverse=True)
    assert scores[-1] > 0
    undamped = {page: score for page, score, _ in rank_pages(history, [], {})}
    for page, score, _ in links:
        if page in undamped:
            assert score == pytest.approx(undamped[page] * compute_damping_factors(shown, 3).get(page, 1))


def test_unknown_page_uses_carryover_of_earlier_pages(published):
    assert {reason for _, _, reason in published.rank_pages(5, -1)} == {"earlier"}
    assert published.get_top_pages(5, -1, count=1) == published.get_top_pages(5, count=1)
