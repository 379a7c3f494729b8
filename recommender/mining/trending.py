"""Pages whose recent traffic exceeds their own usual traffic by more than chance."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, xlogy

type Floats = NDArray[np.floating]

MIN_RECENT_VISITS = 5
MIN_RATIO = 1.5
FALSE_POSITIVE_RATE = 0.05
"""The probability that any page is reported when none has changed."""


def find_trending_pages(
    recent: Floats, baseline: Floats, recent_days: float
) -> tuple[NDArray[np.intp], Floats]:
    """Return the trending pages' indices, best first, and each one's ratio of recent to usual traffic.

    `recent` is (pages,): the visits in the last `recent_days` days. `baseline` is (pages, earlier days).
    """
    baseline = baseline[:, baseline.any(axis=0)]
    if not baseline.size:
        return np.zeros(0, np.intp), np.zeros(0)
    usual, dispersion = baseline.sum(axis=1), _estimate_dispersion(baseline)
    critical_value = -ndtri(FALSE_POSITIVE_RATE / max(int(np.count_nonzero(usual + recent)), 10))
    is_trending = np.zeros(len(recent), np.bool_)
    # The second pass measures the site without the pages that the first found, so one surge hides no other.
    for _ in range(2):
        site_ratio = float(recent[~is_trending].sum()) / max(float(usual[~is_trending].sum()), 1)
        # A page must outgrow both the calendar and the rest of the site.
        exposure = max(site_ratio, recent_days / baseline.shape[1])
        # Noise beyond a Poisson count's is multiplicative, so it grows with the rise itself.
        variances = 1 + (dispersion - 1) * np.sqrt(np.maximum(recent / (exposure * usual + 1), 1))
        is_significant = _compute_deviance(recent, usual, exposure) > variances * critical_value**2
        is_trending = (
            is_significant & (recent >= MIN_RECENT_VISITS) & (recent >= MIN_RATIO * exposure * usual)
        )
    pages = np.flatnonzero(is_trending)
    # One visit a day is added, or a page with no history would outrank every surge of an established one.
    prior = baseline.shape[1]
    ratios = (recent[pages] / exposure + prior) / (usual[pages] + prior)
    ranked = np.argsort(-ratios, kind="stable")
    return pages[ranked], ratios[ranked]


def _estimate_dispersion(baseline: Floats) -> Floats:
    """Each page's variance from day to day over a Poisson count's, given the site's daily totals."""
    usual, day_count = baseline.sum(axis=1), baseline.shape[1]
    if day_count < 2:
        return np.ones(len(usual))
    day_fractions = baseline.sum(axis=0) / usual.sum()
    # Pearson's statistic, expanded so that no matrix of expected counts is needed.
    own = (baseline**2 @ (1 / day_fractions) / np.maximum(usual, 1) - usual) / (day_count - 1)
    # A few days can make a page look steady by chance, so the site's typical relative noise is a floor.
    means = usual / day_count
    is_busy = means >= 5
    noise = max(float(np.median((own[is_busy] - 1) / means[is_busy])), 0) if is_busy.any() else 0
    return np.asarray(np.maximum(own, 1 + noise * means))


def _compute_deviance(recent: Floats, usual: Floats, exposure: float) -> Floats:
    """The likelihood-ratio statistic for two Poisson counts whose means are in the ratio `exposure`."""
    expected_usual = np.maximum(recent + usual, 1) / (1 + exposure)
    terms = xlogy(recent, recent / (expected_usual * exposure)) + xlogy(usual, usual / expected_usual)
    return np.asarray(2 * terms)
