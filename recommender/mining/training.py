"""Fit the blend's parameters by maximizing the likelihood of the next page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recommender.mining import network
from recommender.mining.batches import Batch
from recommender.mining.candidates import PRIOR_WEIGHTS
from recommender.mining.features import Floats
from recommender.mining.network import Parameters
from recommender.ranking.codec import COLUMN_COUNT, MERGED_PAGE_COUNT

MAX_EPOCHS, MAX_UPDATES = 8, 1200
LEARNING_RATE, WEIGHT_DECAY = 0.01, 0.3


@dataclass(frozen=True)
class ForwardPass:
    """A batch's intermediate values. The last three have one element for each cell."""

    features: Floats
    hidden: Floats
    boosts: Floats
    boost_weights: Floats
    history_terms: NDArray[Any]
    trigram_terms: Floats
    probabilities: NDArray[Any]


def train_parameters(batches: Sequence[Batch]) -> Parameters:
    """Train with AdamW. The batches' features are standardized in place, so they cannot be reused."""
    rng = np.random.default_rng(0)
    parameters = network.load_parameters(network.create_default_model())
    parameters["mix"] = _fit_mix_weights(batches)
    tables = list({id(batch.table): batch.table.features for batch in batches}.values())
    extremes = np.concatenate([(features.min(axis=0), features.max(axis=0)) for features in tables])
    parameters["feature_bounds"] = np.stack([extremes.min(axis=0), extremes.max(axis=0)])
    mean, scales = _standardize_features(tables)
    parameters["hidden"] += rng.normal(0, len(mean) ** -0.5, parameters["hidden"].shape)

    order = np.concatenate([rng.permutation(len(batches)) for _ in range(MAX_EPOCHS)])[:MAX_UPDATES]
    moments = {name: np.zeros((2, *values.shape), np.float32) for name, values in parameters.items()}
    for update, batch_index in enumerate(order.tolist(), 1):
        rate = LEARNING_RATE * min(1, 2 * (1 - update / len(order)) + 0.01)
        gradients = compute_gradients(parameters, batches[batch_index])
        # A pair's score columns are strongly correlated, so each also gets the sum of their gradients.
        score_gradients = gradients["output"][:, :COLUMN_COUNT]
        score_gradients += score_gradients.sum(axis=1, keepdims=True)
        for name, gradient in gradients.items():
            first_moment, second_moment = moments[name]
            first_moment += 0.1 * (gradient - first_moment)
            second_moment += 0.01 * (gradient**2 - second_moment)
            if gradient.ndim == 2:
                parameters[name] *= 1 - rate * WEIGHT_DECAY
            denominator = np.sqrt(second_moment / (1 - 0.99**update)) + 1e-6
            parameters[name] -= rate * first_moment / (1 - 0.9**update) / denominator
    parameters["hidden"] *= scales[:, None]
    parameters["hidden_bias"] -= mean @ parameters["hidden"]
    return parameters


def _standardize_features(tables: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Replace the features with (features − mean) × scales, and return the mean and the scales."""
    sample = np.concatenate([features[:: len(features) // 5000 + 1] for features in tables])
    mean, deviation = sample.mean(axis=0), sample.std(axis=0)
    # A constant feature, such as similarity on a site without text, must have no effect if it later varies.
    scales = np.where(deviation > 1e-3, 1 / (deviation + 0.05), 0)
    for features in tables:
        features -= mean
        features *= scales
    return mean, scales


def _fit_mix_weights(batches: Sequence[Batch]) -> Floats:
    """Fit the signals' weights by expectation–maximization, shrunk towards PRIOR_WEIGHTS.

    Without shrinkage, signals that the network can still use get a weight of zero.
    """
    prior = np.array(list(PRIOR_WEIGHTS.values()), np.float32)
    from_current_page = np.concatenate([batch.cell_distances[batch.positive_cells] == 0 for batch in batches])
    signals = np.concatenate([batch.get_positive_signals() for batch in batches])[from_current_page]
    weights = np.concatenate([batch.get_positive_weights() for batch in batches])[from_current_page]
    # A signal that is absent from the data keeps its prior weight.
    mix, is_present = prior, signals.any(axis=0)
    for _ in range(30):
        responsibilities = mix * ((weights / (signals @ mix)) @ signals)
        mix = np.where(is_present, responsibilities / max(responsibilities.sum(), 1e-9), prior)
    return mix + 0.2 * (prior - mix)


def predict_batch(parameters: Parameters, batch: Batch) -> ForwardPass:
    features = batch.table.features.take(batch.pairs, axis=0)
    hidden, outputs = network.run_forward(parameters, features)
    log_mix = np.log(batch.table.signals.take(batch.pairs, axis=0) @ parameters["mix"])
    scores = log_mix.take(batch.cell_outputs // network.OUTPUT_SIZE) + outputs.take(batch.cell_outputs)
    scores += parameters["discount"].take(batch.cell_distances)
    boosts = outputs.take(batch.boost_outputs)
    boost_weights = np.outer(parameters["scale"], parameters["decay"]).take(batch.boost_weight_indices)
    history_terms = np.bincount(batch.boost_cells, boosts * boost_weights, len(scores))
    trigram_terms = np.zeros_like(scores)
    trigram_terms[batch.trigram_cells] = batch.trigram_lifts @ parameters["pairs"]
    probabilities = np.exp(scores + history_terms + trigram_terms)
    probabilities /= np.bincount(batch.cell_steps, probabilities).take(batch.cell_steps)
    return ForwardPass(features, hidden, boosts, boost_weights, history_terms, trigram_terms, probabilities)


def compute_gradients(parameters: Parameters, batch: Batch) -> Parameters:
    """Return the gradients of the negative log likelihood, for every parameter except "mix"."""
    forward = predict_batch(parameters, batch)
    cell_gradients = forward.probabilities * batch.step_weights.take(batch.cell_steps)
    cell_gradients[batch.positive_cells] -= batch.get_positive_weights()
    boost_gradients = cell_gradients.take(batch.boost_cells)
    output_gradients = np.zeros((len(batch.pairs), network.OUTPUT_SIZE), np.float32)
    flat_gradients = output_gradients.ravel()
    np.add.at(flat_gradients, batch.cell_outputs, cell_gradients.astype(np.float32))
    np.add.at(
        flat_gradients, batch.boost_outputs, (boost_gradients * forward.boost_weights).astype(np.float32)
    )
    weight_gradients = np.bincount(
        batch.boost_weight_indices, boost_gradients * forward.boosts, MERGED_PAGE_COUNT**2
    ).reshape(MERGED_PAGE_COUNT, -1)
    is_earlier = np.arange(MERGED_PAGE_COUNT) > 0
    gradients = {
        "pairs": cell_gradients[batch.trigram_cells] @ batch.trigram_lifts,
        "decay": parameters["scale"] @ weight_gradients,
        "scale": weight_gradients @ parameters["decay"],
        "discount": np.bincount(batch.cell_distances, cell_gradients, MERGED_PAGE_COUNT) * is_earlier,
    }
    return network.run_backward(parameters, forward.features, forward.hidden, output_gradients) | {
        name: gradient.astype(np.float32) for name, gradient in gradients.items()
    }


def compute_log_likelihood(parameters: Parameters, batches: Sequence[Batch]) -> float:
    """The value is comparable between models, because the cells do not depend on `parameters`."""
    total = 0.0
    for batch in batches:
        probabilities = predict_batch(parameters, batch).probabilities[batch.positive_cells]
        total += float(np.log(probabilities) @ batch.get_positive_weights())
    return total


def sum_signal_shares(parameters: Parameters, batches: Sequence[Batch]) -> NDArray[Any]:
    """Sum, over the positive cells, the score shares of each of PRIOR_WEIGHTS, "pair" and "earlier"."""
    totals = np.zeros(len(PRIOR_WEIGHTS) + 2)
    for batch in batches:
        forward, cells = predict_batch(parameters, batch), batch.positive_cells
        mix_shares = batch.get_positive_signals() * parameters["mix"]
        mix_shares /= mix_shares.sum(axis=1, keepdims=True)
        trigram_factors, history_factors = np.exp(
            np.maximum([forward.trigram_terms[cells], forward.history_terms[cells]], 0)
        )
        shares = np.column_stack([mix_shares, trigram_factors - 1, trigram_factors * (history_factors - 1)])
        shares /= (trigram_factors * history_factors)[:, None]
        is_carryover = batch.cell_distances[cells] > 0
        totals += shares[~is_carryover].sum(axis=0)
        totals[-1] += is_carryover.sum()
    return totals
