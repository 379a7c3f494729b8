"""Fit the blend to a site, on visits that are held out from its counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recommender.mining import evaluation, training
from recommender.mining.batches import Batch, build_batches
from recommender.mining.cooccurrence import Counts, count_cooccurrences, get_visit_indices
from recommender.mining.evaluation import Accuracy, ListsByPage
from recommender.mining.features import SiteMetadata, build_site_features, subtract_counts
from recommender.mining.network import Model, create_default_model, load_parameters, serialize_parameters
from recommender.mining.packing import SIGNAL_GROUPS
from recommender.mining.rules import Thresholds
from recommender.mining.sequence import SequenceParameters, train_sequence_model
from recommender.mining.sparse import Indices
from recommender.mining.steps import find_target_views
from recommender.mining.visits import Visits
from recommender.ranking.codec import SIGNALS
from recommender.ranking.sequence import SequenceModel

TRAINING_STEPS = 32_000
"""Approximate number of steps in a fit, independent of the site's size."""
MAX_FOLDS = 10
"""A fold holds out at most 1 / MAX_FOLDS of the steps, so a small site needs several folds."""
MIN_STEPS, MAX_VALIDATION_STEPS = 500, 3000
BATCH_SIZE = 160
LINK_COUNT = 5


@dataclass(frozen=True)
class FitResult:
    """Runs store it as JSON, so the field names are part of the stored format."""

    model: Model
    accuracy: dict[str, float]
    """Each ranking's hit rate at LINK_COUNT on the validation visits; empty below MIN_STEPS."""
    steps: int
    """Number of validation steps."""
    weights: dict[str, float]
    """Each signal's share of the scores."""
    adopted: bool
    """False if `model` is the previous model, because the new fit was no better or was not possible."""


@dataclass(frozen=True)
class BlendFit:
    result: FitResult
    sequence: SequenceParameters | None = None
    """Set if the sequence model raised the hit rate. Its ids are `evaluation.get_page_ids`."""


def fit_blend(
    counts: Counts,
    recent: Visits,
    site: SiteMetadata,
    current_model: Model | None = None,
    thresholds: Thresholds | None = None,
) -> BlendFit:
    """`recent` holds the newest of the visits in `counts`. `thresholds` applies to the baseline rules."""
    current_model, rng = current_model or create_default_model(), np.random.default_rng(0)
    unfitted = FitResult(current_model, {}, 0, _group_shares(np.append(current_model["mix"], [0, 0])), False)
    steps = find_target_views(recent)
    if len(steps) < MIN_STEPS:
        return BlendFit(unfitted)

    training_batches: list[Batch] = []
    for fold, (remaining, indices) in enumerate(_iter_folds(recent, get_visit_indices(recent)[steps])):
        held_out = recent.take(indices := rng.permutation(indices))
        fold_counts = subtract_counts(counts, count_cooccurrences(held_out))
        if fold == 0:
            cut = ceil(len(held_out) * MAX_VALIDATION_STEPS / max(len(find_target_views(held_out)), 1))
            validation, validation_indices, held_out = held_out[:cut], indices[:cut], held_out[cut:]
            visit_counts = fold_counts.cooccurrences.diagonal()
            rankings = evaluation.build_baseline_lists(fold_counts, validation, thresholds or Thresholds())
        fold_features = build_site_features(fold_counts, remaining, site)
        del fold_counts
        if fold == 0:
            validation_features = fold_features
        batches = build_batches(fold_features, held_out, BATCH_SIZE)
        training_batches += [batch for batch in batches if len(batch.positive_cells)]
    validation_batches = build_batches(validation_features, validation, BATCH_SIZE)
    if not training_batches or not any(len(batch.positive_cells) for batch in validation_batches):
        return BlendFit(unfitted)

    new_model = serialize_parameters(training.train_parameters(training_batches))
    del training_batches, batches
    new_likelihood, current_likelihood = (
        training.compute_log_likelihood(load_parameters(model), validation_batches)
        for model in (new_model, current_model)
    )
    model = new_model if (adopted := new_likelihood > current_likelihood) else current_model
    rankings["blend"] = evaluation.build_blend_lists(validation_features, model, validation)

    def measure_accuracy(lists: ListsByPage, sequence_model: SequenceModel | None = None) -> Accuracy:
        recommend = evaluation.build_recommender(lists, visit_counts, site, LINK_COUNT, 0, sequence_model)
        return evaluation.replay_visits(recommend, validation, site.is_item)

    results = {name: measure_accuracy(lists) for name, lists in rankings.items()}
    training_visits = recent.take(np.delete(np.arange(len(recent)), validation_indices))
    sequence = train_sequence_model(
        training_visits, validation_features, evaluation.get_page_ids(recent.page_count)
    )
    if sequence:
        sequence_model = evaluation.build_sequence_model(validation_features, sequence)
        with_sequence = measure_accuracy(rankings["blend"], sequence_model)
        if with_sequence.hit_rate.value > results["blend"].hit_rate.value:
            results["blend"] = with_sequence
        else:
            sequence = None
    accuracy = {name: result.hit_rate.value for name, result in results.items()}
    shares = _group_shares(training.sum_signal_shares(load_parameters(model), validation_batches))
    return BlendFit(FitResult(model, accuracy, results["blend"].step_count, shares, adopted), sequence)


def _iter_folds(recent: Visits, step_visits: NDArray[Any]) -> Iterator[tuple[Visits, Indices]]:
    """Yield the remaining visits, ending just before the fold, and the fold's indices; newest fold first."""
    fold_size = min(len(step_visits) // MAX_FOLDS, TRAINING_STEPS)
    fold_count = min(MAX_FOLDS, round(TRAINING_STEPS / fold_size))
    edges = [len(recent), *step_visits[-fold_size::-fold_size][:fold_count].tolist()]
    for end, start in pairwise(dict.fromkeys(edges)):
        yield recent.take(np.r_[end : len(recent), :start]), np.arange(start, end)


def _group_shares(shares: NDArray[Any]) -> dict[str, float]:
    grouped = np.append(SIGNAL_GROUPS @ shares[:-2], shares[-2:])
    return dict(zip([*SIGNALS, "pair", "earlier"], (grouped / grouped.sum()).tolist(), strict=True))
