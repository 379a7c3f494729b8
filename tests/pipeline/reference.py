"""Reference implementations of the definitions, in exact fractions. None in a visit is a gap."""

from collections import Counter
from fractions import Fraction
from itertools import pairwise, permutations


def to_fraction(number):
    return Fraction(number).limit_denominator(10**6)


def compute_rules(visits, min_visits=2, support=0, confidence=0.01, indirect=None, alpha=0.5):
    """Return {(source, target): (direct, indirect, complex)} and max_T."""
    support, confidence, alpha = to_fraction(support), to_fraction(confidence), to_fraction(alpha)
    min_indirect = confidence**2 if indirect is None else to_fraction(indirect)
    page_sets = [pages for visit in visits if len(pages := set(visit) - {None}) >= 2]
    pages = set().union(*page_sets)
    direct = {}
    for i, j in permutations(pages, 2):
        pair_count = sum(i in visit and j in visit for visit in page_sets)
        ratio = Fraction(pair_count, sum(i in visit for visit in page_sets))
        if (
            pair_count >= min_visits
            and Fraction(pair_count, len(page_sets)) >= support
            and ratio >= confidence
        ):
            direct[i, j] = ratio
    partial = {}
    for i, j, k in permutations(pages, 3):
        if (i, k) in direct and (k, j) in direct:
            partial.setdefault((i, j), []).append(direct[i, k] * direct[k, j])
    max_t = max(map(len, partial.values()), default=0)
    complete = {pair: value for pair in partial if (value := sum(partial[pair]) / max_t) >= min_indirect}
    rules = {pair: (direct.get(pair, 0), complete.get(pair, 0)) for pair in direct | complete}
    return {pair: (d, i, alpha * d + (1 - alpha) * i) for pair, (d, i) in rules.items()}, max_t


def count_steps(visits):
    return Counter((a, b) for visit in visits for a, b in pairwise(visit) if a != b and None not in (a, b))


def compute_trails(weights, confidence=0.2, support=1, kind="mean", max_links=10):
    """Return {pages: (confidence, support)}, from every chain of distinct links, with no pruning."""
    trails, chains = {}, [(link,) for link in weights]
    for _ in range(max_links):
        for chain in chains:
            product = Fraction(1)
            for link in chain:
                product *= Fraction(
                    weights[link], sum(weights[other] for other in weights if other[0] == link[0])
                )
            values = [weights[link] for link in chain]
            chain_support = Fraction(sum(values), len(values)) if kind == "mean" else min(values)
            chain_support /= Fraction(sum(weights.values()), len(weights))
            if product >= to_fraction(confidence) and chain_support >= to_fraction(support):
                trails[chain[0][0], *(link[1] for link in chain)] = product, chain_support
        chains = [(*c, link) for c in chains for link in weights if link[0] == c[-1][1] and link not in c]
    return trails


def assert_close(actual, expected):
    """Assert that two tables have the same keys and, up to rounding, the same values."""
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        assert all(abs(a - b) <= 1e-12 * b for a, b in zip(actual[key], values, strict=True)), key
