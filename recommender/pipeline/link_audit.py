"""Find strong rules between pages of which neither links to the other, in the order of reading."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array

from recommender.mining.rules import Rules
from recommender.mining.sparse import Indices, Matrix, filter_entries
from recommender.pipeline.loading import PageIndex
from recommender.pipeline.snapshot import SiteContent, Snapshot

MAX_RULES = 1000
# About half of the candidates point backwards.
MAX_CANDIDATES = 2 * MAX_RULES
MAX_PATH_STEPS = 5
MIN_PATH_PROBABILITY = 0.02


@dataclass(frozen=True)
class UnlinkedRule:
    strength: float
    source: int
    target: int
    direct: float
    indirect: float
    complex: float


def find_unlinked_rules(
    rules: Rules, snapshot: Snapshot, content: SiteContent, visit_counts: Indices
) -> list[UnlinkedRule]:
    sources = np.repeat(rules.sources, np.diff(rules.starts))
    is_audited = content.is_crawled & snapshot.eligible
    positions = np.flatnonzero(is_audited[sources] & is_audited[rules.targets] & (rules.complex > 0))
    if not len(positions):
        return []
    pairs = sources[positions], rules.targets[positions]
    positions = positions[~(content.links[pairs] | content.links[pairs[::-1]])]
    # Shrink by sample size: 2 visits of 2 are weaker evidence than 60 of 100.
    sample_sizes = visit_counts[sources[positions]]
    strengths = rules.complex[positions] * sample_sizes / (sample_sizes + 20)
    order = np.argsort(-strengths, kind="stable")[:MAX_CANDIDATES]
    positions, ids = positions[order], snapshot.page_index.ids
    confidences = (rules.direct[positions], rules.indirect[positions], rules.complex[positions])
    columns = (strengths[order], ids[sources[positions]], ids[rules.targets[positions]], *confidences)
    return list(map(UnlinkedRule, *(column.tolist() for column in columns)))


def select_strongest_rules(rules: Iterable[UnlinkedRule]) -> list[UnlinkedRule]:
    return sorted(rules, key=lambda rule: (-rule.strength, rule.source, rule.target))[:MAX_CANDIDATES]


def select_forward_rules(
    rules: list[UnlinkedRule], steps: Matrix, page_index: PageIndex
) -> list[UnlinkedRule]:
    """Keep the first MAX_RULES of `rules` that follow the order of reading, one for each pair of pages."""
    if not rules:
        return []
    sources, targets = page_index.get_indices(np.array([(rule.source, rule.target) for rule in rules])).T
    rule_by_pair: dict[frozenset[int], UnlinkedRule] = {}
    for rule in compress(rules, _is_forward(steps, sources, targets)):
        rule_by_pair.setdefault(frozenset((rule.source, rule.target)), rule)
    return list(rule_by_pair.values())[:MAX_RULES]


def _is_forward(steps: Matrix, sources: Indices, targets: Indices) -> NDArray[np.bool_]:
    """Return whether visitors go from each source to its target at least as often as the other way.

    A rule's confidence says nothing of order. Direct steps decide, and longer paths break a tie.
    """
    step_surplus = steps[sources, targets] - steps[targets, sources]
    flows = _estimate_flows(steps, np.concatenate([sources, targets]), np.concatenate([targets, sources]))
    is_forward: NDArray[np.bool_] = (
        np.where(step_surplus, step_surplus, np.subtract(*np.split(flows, 2))) >= 0
    )
    return is_forward


def _estimate_flows(steps: Matrix, sources: Indices, targets: Indices) -> NDArray[np.float64]:
    """Estimate the walks from each source to its target by a Markov chain, ignoring improbable paths."""
    step_counts = np.maximum(steps.sum(axis=1), 1)
    transitions = _drop_improbable((diags_array(1 / step_counts) @ steps).tocsr())
    reached, probabilities = transitions[sources], np.zeros(len(sources))
    for _ in range(MAX_PATH_STEPS - 1):
        reached = _drop_improbable(reached @ transitions)
        probabilities += reached[np.arange(len(sources)), targets]
    flows: NDArray[np.float64] = probabilities * step_counts[sources]
    return flows


def _drop_improbable(probabilities: Matrix) -> Matrix:
    return filter_entries(probabilities, probabilities.data >= MIN_PATH_PROBABILITY)
