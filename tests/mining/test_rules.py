import random
from fractions import Fraction as F

import numpy as np
import pytest
from scipy.sparse import csr_array

from recommender.mining import rules, sparse
from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.visits import GAP, Visits
from tests.pipeline import reference
from tests.pipeline.site import EXAMPLE


def mine_rule_table(visits, size, thresholds):
    counts = count_cooccurrences(
        Visits.from_lists([[GAP if p is None else p for p in each] for each in visits], size)
    )
    actual = {}
    direct = rules.compute_direct_rules(counts.cooccurrences, counts.visit_count, thresholds)
    max_transitive = rules.compute_max_transitive(direct)
    for source_block in rules.split_sources(direct, np.arange(size)):
        block = rules.compute_complex_rules(direct, source_block, max_transitive, thresholds)
        sources = np.repeat(block.sources, np.diff(block.starts)).tolist()
        pairs = zip(sources, block.targets.tolist(), strict=True)
        actual.update(zip(pairs, zip(block.direct, block.indirect, block.complex, strict=True), strict=True))
    return actual


def generate_visits(rng, size):
    pages, popularity = [None, *range(size)], [0.3, *(rng.random() ** 3 + 0.02 for _ in range(size))]
    return [
        rng.choices(pages, popularity, k=rng.randint(1, 5)) for _ in range(rng.choice([0, 3, 10, 20, 40]))
    ]


def test_the_worked_example():
    visits = [["ABCDE".index(letter) for letter in visit] for visit in EXAMPLE.split()]
    actual = mine_rule_table(visits, 5, rules.Thresholds(2, 0, 0.3, 0.09, 0.5))
    actual = {"ABCDE"[source] + "ABCDE"[target]: values for (source, target), values in actual.items()}
    expected = {
        "AB": (F(3, 4), F(1, 8), F(7, 16)),
        "AC": (F(1, 2), F(3, 20), F(13, 40)),
        "AD": (0, F(11, 40), F(11, 80)),
        "BA": (F(3, 5), F(1, 10), F(7, 20)),
        "BC": (F(2, 5), F(1, 4), F(13, 40)),
        "BD": (F(2, 5), F(1, 10), F(1, 4)),
        "CB": (F(1, 2), F(5, 16), F(13, 32)),
    }
    assert len(actual) == 12
    assert "E" not in "".join(actual)
    reference.assert_close({pair: actual[pair] for pair in expected}, expected)


@pytest.mark.parametrize("seed", range(4))
def test_rules_match_the_definitions(seed, monkeypatch):
    rng, compared = random.Random(seed), 0
    for _ in range(60):
        monkeypatch.setattr(rules, "MAX_BLOCK_PRODUCTS", rng.choice([1, 300, 10**6]))
        size = rng.randint(1, 9)
        visits = generate_visits(rng, size)
        limits = [rng.randint(1, 3), rng.choice([0, 0, 0.1, 0.2]), rng.choice([0, 0.01, 0.2, 1 / 3, 0.5, 1])]
        alpha = rng.choice([0, 0.3, 0.5, 1])
        # Often put the indirect threshold exactly on a rule.
        values = [
            rule[1]
            for rule in reference.compute_rules(visits, *limits, 0)[0].values()
            if rule[1].denominator < 10**6
        ]
        indirect = rng.choice([None, 0, 1, *map(float, rng.sample(sorted(values), min(4, len(values))))])
        expected, _ = reference.compute_rules(visits, *limits, indirect, alpha)
        reference.assert_close(
            mine_rule_table(visits, size, rules.Thresholds(*limits, indirect, alpha, None)), expected
        )
        compared += len(expected)
    assert compared > 100


def test_truncation_keeps_top_rules_and_their_confidences():
    rng = random.Random(5)
    visits = [rng.sample(range(30), 3) for _ in range(150)]
    all_rules = mine_rule_table(visits, 30, rules.Thresholds(1, max_rules_per_page=None))
    assert list(all_rules) == sorted(all_rules, key=lambda pair: (pair[0], -all_rules[pair][2], pair[1]))
    best = [pair for source in range(30) for pair in [p for p in all_rules if p[0] == source][:4]]
    assert list(mine_rule_table(visits, 30, rules.Thresholds(1, max_rules_per_page=4)).items()) == [
        (p, all_rules[p]) for p in best
    ]


def test_results_do_not_depend_on_block_size(monkeypatch):
    rng = random.Random(6)
    visits = [rng.sample(range(40), 4) for _ in range(200)]
    whole = mine_rule_table(visits, 40, rules.Thresholds())
    monkeypatch.setattr(rules, "MAX_BLOCK_PRODUCTS", 1)
    assert mine_rule_table(visits, 40, rules.Thresholds()) == whole


@pytest.mark.parametrize("seed", range(10))
def test_the_pruned_search_finds_max_t(seed):
    rng = np.random.default_rng(seed)
    linked = rng.random((300, 300)) < rng.uniform(0.1, 0.2, (300, 1)) * rng.uniform(0, 2, 300)
    np.fill_diagonal(linked, False)
    path_counts = linked.astype(float) @ linked
    np.fill_diagonal(path_counts, 0)
    direct = csr_array(linked / 2)
    assert rules.compute_max_transitive(direct) == path_counts.max()
    assert rules.compute_max_transitive(direct, np.arange(100, 140)) == path_counts[100:140].max()


def test_scores_equal_in_float32_are_ordered_exactly():
    matrix = csr_array([[0, 0, 0], [0.5, 0.5 + 1e-12, 0.5], [0, 0, 0]])
    positions, starts = sparse.select_top_entries(matrix, matrix.data, 2)
    assert (matrix.indices[positions].tolist(), starts.tolist()) == ([1, 0], [0, 0, 2, 2])


@pytest.mark.parametrize("max_count", [None, 1, 7, 10**9])
def test_top_entries_match_lexsort(max_count):
    rng = np.random.default_rng(0)
    matrix = csr_array(rng.integers(0, 4, (9000, 20)) * (rng.random((9000, 1)) < 0.8))
    rows = sparse.get_row_indices(matrix)
    order = np.lexsort((matrix.indices, -matrix.data, rows))
    expected = order[np.arange(matrix.nnz) - matrix.indptr[rows] < (max_count or 20)]
    assert np.array_equal(sparse.select_top_entries(matrix, matrix.data, max_count)[0], expected)


@pytest.mark.parametrize("shape", [(300, 200), (10_000, 1), (1, 300_000)])
def test_top_entries_break_exact_and_float32_ties_in_unsorted_rows(shape):
    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(shape[1] + 1, size=shape[0]), 300_000 if shape[1] == 1 else 0)
    columns = np.concatenate([rng.permutation(length) for length in lengths])
    scores = rng.integers(5, size=len(columns)) + rng.integers(3, size=len(columns)) * 1e-12
    matrix = csr_array((scores, columns, np.append(0, np.cumsum(lengths))))
    rows = sparse.get_row_indices(matrix)
    expected = np.lexsort((columns, -scores, rows))[np.arange(matrix.nnz) - matrix.indptr[rows] < 50]
    assert np.array_equal(sparse.select_top_entries(matrix, scores, 50)[0], expected)
