"""Trending pages, on simulated daily visits."""

import numpy as np
import pytest

from recommender.mining.trending import find_trending_pages


def simulate_traffic(seed, noise=0.0):
    """(300 pages, 30 days), with a long tail, a weekly cycle and lognormal noise for each page and day."""
    random = np.random.default_rng(seed)
    rates = np.outer(500 / np.arange(1, 301), 1 + 0.4 * (np.arange(30) % 7 < 2))
    return random.poisson(rates * random.lognormal(0, noise, rates.shape)).astype(float)


def find_pages(traffic):
    return find_trending_pages(traffic[:, -2:].sum(axis=1), traffic[:, :-2], 2)[0].tolist()


@pytest.mark.parametrize("noise", [0, 0.3])
def test_steady_site_rarely_has_a_trending_page(noise):
    assert sum(bool(find_pages(simulate_traffic(seed, noise))) for seed in range(200)) <= 20


def test_surges_are_ranked_by_ratio_and_a_popular_page_is_not_trending():
    traffic = simulate_traffic(0, noise=0.2)
    traffic[40, -2:] *= 4
    traffic[200, -2:] = 100
    assert find_pages(traffic) == [200, 40]


def test_site_wide_rise_is_no_trend():
    traffic = simulate_traffic(0)
    traffic[:, -2:] = simulate_traffic(1)[:, -2:] + simulate_traffic(2)[:, -2:] + simulate_traffic(3)[:, -2:]
    assert find_pages(traffic) == []


def test_drop_of_other_pages_is_no_trend():
    traffic = simulate_traffic(0)
    traffic[:20, -2:] = 0
    assert find_pages(traffic) == []


def test_large_surge_does_not_hide_a_smaller_one():
    traffic = simulate_traffic(0)
    traffic[100, -1] = 100_000
    traffic[10, -2:] *= 3
    assert find_pages(traffic) == [100, 10]


def test_page_with_regular_spikes_is_not_trending():
    traffic = simulate_traffic(0)
    traffic[50, 1::7] = 300
    assert find_pages(traffic) == []


def test_nothing_trends_without_a_baseline():
    traffic = simulate_traffic(0)
    traffic[:, :-2] = 0
    assert find_pages(traffic) == []
