"""Detect pages whose most frequent next page has changed, as when their main link was replaced."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import xlogy

from recommender.mining.cooccurrence import iter_view_pairs
from recommender.mining.sparse import keep_top_entries
from recommender.mining.visits import Visits

RECENT_FRACTIONS = np.array([0.05, 0.1, 0.2, 0.3, 0.4])
"""Candidate change points, each as the fraction of the site's steps that follows it."""
MIN_G_STATISTIC, MIN_RECENT_STEPS = 12, 3
"""Thresholds for a change. The false positive rate is below 1 page in 1,000."""
STALE_WEIGHT = 0.25
"""Total weight of the steps before a change, relative to the steps after it."""


def discount_drifted_views(
    visits: Visits, weights: NDArray[np.float32]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return `weights` lowered for steps before a change point, and a (size,) mask of the drifted pages."""
    (views,), size = iter_view_pairs(visits, 1, weights > 0), visits.page_count
    sources, targets, step_weights = visits.pages[views], visits.pages[views + 1], weights[views + 1]
    steps = csr_array((step_weights, (sources, targets)), (size, size))
    top_targets = np.zeros(size, np.int32)
    top_targets[np.diff(steps.indptr) > 0] = keep_top_entries(steps, 1).indices
    cuts = (len(views) * (1 - RECENT_FRACTIONS)).astype(int)

    def sum_around_cuts(values: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each page's (cuts, size) sums before and after each cut."""
        after = np.array([np.bincount(sources[cut:], values[cut:], size) for cut in cuts])
        return np.bincount(sources, values, size) - after, after

    old_steps, new_steps = sum_around_cuts(step_weights)
    old_hits, new_hits = sum_around_cuts(step_weights * (targets == top_targets[sources]))
    g_statistics = 2 * (
        _compute_log_likelihood(new_hits, new_steps)
        + _compute_log_likelihood(old_hits, old_steps)
        - _compute_log_likelihood(new_hits + old_hits, new_steps + old_steps)
    )
    g_statistics *= (new_steps >= MIN_RECENT_STEPS) & (new_hits * old_steps < old_hits * new_steps / 4)
    best_cuts, drifted = g_statistics.argmax(axis=0), g_statistics.max(axis=0) >= MIN_G_STATISTIC

    stale = np.flatnonzero(drifted[sources] & (np.arange(len(views)) < cuts[best_cuts][sources]))
    cells = best_cuts[sources[stale]], sources[stale]
    weights = weights.copy()
    weights[views[stale] + 1] *= np.minimum(STALE_WEIGHT * new_steps[cells] / old_steps[cells], 1)
    return weights, drifted


def _compute_log_likelihood(hits: NDArray[np.float64], trials: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the Bernoulli log likelihood at the rate hits / trials."""
    hits, misses, trials = np.maximum([hits, trials - hits, trials], 0)
    return np.asarray(xlogy(hits, hits) + xlogy(misses, misses) - xlogy(trials, trials))
