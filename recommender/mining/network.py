"""The blend's parameters, and the one-hidden-layer network that scores a pair of pages."""

from typing import Any

import numpy as np

from recommender.mining.candidates import FEATURE_COUNT, PRIOR_WEIGHTS
from recommender.mining.features import Floats
from recommender.ranking.codec import COLUMN_COUNT, MERGED_PAGE_COUNT

HIDDEN_SIZE = 32
OUTPUT_SIZE = COLUMN_COUNT + 2
"""A correction for each score column, then the boosts at distance 1 and at greater distances."""
SCORED_TARGET_COUNT = 64
"""The network scores this many of a page's top targets under the prior. The best form the list's head."""
TRIGRAM_PRIOR_COUNTS = (3, 30, 300)
"""Pseudo-counts of the current page's own estimate, against which trigram counts are smoothed."""

type Model = dict[str, Any]
"""`Parameters` as JSON. Runs store it, so the keys are part of the stored format."""
type Parameters = dict[str, Floats]


def create_default_model() -> Model:
    """Return the prior mix, with a network whose score corrections are zero."""
    distances = np.arange(MERGED_PAGE_COUNT)
    return serialize_parameters(
        {
            # Path adjacency gets almost no weight until a fit shows that it predicts steps.
            "mix": np.array(list((PRIOR_WEIGHTS | {"nearby": 0.0005}).values())),
            # Each feature's minimum and maximum in training.
            "feature_bounds": np.zeros((2, FEATURE_COUNT)),
            "hidden": np.zeros((FEATURE_COUNT, HIDDEN_SIZE)),
            "hidden_bias": np.zeros(HIDDEN_SIZE),
            "output": np.zeros((HIDDEN_SIZE, OUTPUT_SIZE)),
            "output_bias": np.where(np.arange(OUTPUT_SIZE) < COLUMN_COUNT, 0, 0.2),
            # The weight of each of TRIGRAM_PRIOR_COUNTS.
            "pairs": np.array([0.8, 0.1, 0.1]),
            # By distance: the weight of an earlier page's boosts, and the offset of its carryover scores.
            "decay": 0.8 ** np.maximum(distances - 2, 0),
            "discount": np.where(distances > 0, -0.75 - distances / 4, 0),
            # By visit length: the weight of all boosts.
            "scale": np.ones(MERGED_PAGE_COUNT),
        }
    )


def serialize_parameters(parameters: dict[str, Any]) -> Model:
    return {name: values.astype(np.float64).round(5).tolist() for name, values in parameters.items()}


def load_parameters(model: Model) -> Parameters:
    return {name: np.array(values, np.float32) for name, values in model.items()}


def run_forward(parameters: Parameters, features: Floats) -> tuple[Floats, Floats]:
    """Return the hidden activations and the outputs. All three arrays have one row for each pair."""
    hidden = features @ parameters["hidden"]
    hidden += parameters["hidden_bias"]
    np.maximum(hidden, 0, out=hidden)
    return hidden, hidden @ parameters["output"] + parameters["output_bias"]


def run_backward(
    parameters: Parameters, features: Floats, hidden: Floats, output_gradients: Floats
) -> Parameters:
    """Return the gradients of the network's parameters."""
    hidden_gradients = output_gradients @ parameters["output"].T
    hidden_gradients *= hidden > 0
    ones = np.ones(len(output_gradients), np.float32)
    return {
        "hidden": features.T @ hidden_gradients,
        "hidden_bias": ones @ hidden_gradients,
        "output": hidden.T @ output_gradients,
        "output_bias": ones @ output_gradients,
    }


def compute_log_lifts(trigram_counts: Floats, prior_scores: Floats) -> Floats:
    """Return (trigrams, TRIGRAM_PRIOR_COUNTS) log ratios of the smoothed trigram estimate to the prior."""
    expected_counts = np.outer(prior_scores, TRIGRAM_PRIOR_COUNTS)
    return np.asarray(np.log1p(trigram_counts[:, None] / expected_counts), np.float32)
