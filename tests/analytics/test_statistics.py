"""The comparison, on simulated visits whose true lift is known."""

import numpy as np
import pytest

from recommender.analytics import statistics
from recommender.analytics.experiments import MAX_VISIT_LENGTH
from recommender.analytics.statistics import MIN_GROUP_VISITS, Comparison, Group

DAYS = 90


def simulate_cumulative_groups(random, experiments, daily_visits, lift):
    """Groups by trial and day. Half of the visits see one page, and the rest have a long tail."""
    lengths = np.arange(1, MAX_VISIT_LENGTH + 1)
    tail = lengths[1:] ** -2.2
    tail /= tail.sum()
    extra_pages = tail @ lengths[1:] - 1
    continue_probability = ((1 + 0.5 * extra_pages) * (1 + lift) - 1) / extra_pages
    counts = random.multinomial(
        daily_visits, [1 - continue_probability, *continue_probability * tail], (experiments, DAYS)
    ).cumsum(1)
    sums = counts @ np.stack([lengths**0, lengths, lengths**2], 1)
    return [[Group(*day) for day in experiment] for experiment in sums.tolist()]


def simulate_experiments(experiments, served, held_out, lift):
    random = np.random.default_rng(7)
    groups = (
        simulate_cumulative_groups(random, experiments, served, lift),
        simulate_cumulative_groups(random, experiments, held_out, 0),
    )
    return [list(map(Comparison, *experiment)) for experiment in zip(*groups, strict=True)]


@pytest.mark.parametrize(("served", "held_out"), [(500, 500), (900, 100)])
def test_daily_checks_have_a_5_percent_false_positive_rate(served, held_out):
    experiments = simulate_experiments(1000, served, held_out, lift=0)
    false_positives = sum(
        any(day.outcome in ("better", "worse") for day in experiment) for experiment in experiments
    )
    assert 25 <= false_positives <= 70


@pytest.mark.parametrize(("lift", "outcome"), [(0.1, "better"), (-0.1, "worse")])
def test_planted_lift_is_detected_and_inside_the_interval(lift, outcome):
    final_days = [experiment[-1] for experiment in simulate_experiments(200, 900, 100, lift)]
    assert sum(final.outcome == outcome for final in final_days) >= 190
    assert sum(final.lift.low < lift < final.lift.high for final in final_days) >= 190


def test_small_group_is_inconclusive():
    visit_count = MIN_GROUP_VISITS - 1
    comparison = Comparison(Group(9000, 90_000, 1_000_000), Group(visit_count, visit_count, visit_count))
    assert (comparison.outcome, comparison.lift) == ("early", None)


def test_equivalence_requires_a_narrow_interval():
    small, large = Group(1000, 3000, 20_000), Group(10**6, 3 * 10**6, 20 * 10**6)
    assert Comparison(small, small).outcome == "early"
    assert Comparison(large, large).outcome == "same"


def simulate_shop(random, daily_visits, rate):
    """Yield each day's cumulative (visits, histogram). One order in 100 is 50 times larger than usual."""
    histogram = {}
    for day in range(1, DAYS + 1):
        count = random.binomial(daily_visits, rate)
        for value in (
            random.lognormal(3.5, 0.8, count) * np.where(random.random(count) < 0.01, 50, 1)
        ).tolist():
            bucket = statistics.get_value_bucket(value)
            visits, total, sum_of_squares = histogram.get(bucket, (0, 0, 0))
            histogram[bucket] = Group(visits + 1, total + value, sum_of_squares + value**2)
        yield day * daily_visits, histogram


def simulate_shop_outcomes(seed, served, held_out, lift):
    """The outcomes of conversion rate and of value per visit, on each day of one experiment."""
    random, rates, values = np.random.default_rng(seed), [], []
    shops = simulate_shop(random, served, 0.02 * (1 + lift)), simulate_shop(random, held_out, 0.02)
    for groups in zip(*shops, strict=True):
        cap_bucket = statistics.find_cap_bucket(*(histogram for _, histogram in groups))
        counts = [(visits, sum(group.visits for group in histogram.values())) for visits, histogram in groups]
        rates.append(Comparison(*(Group(visits, count, count) for visits, count in counts)).outcome)
        values.append(
            Comparison(*(statistics.sum_capped_values(*group, cap_bucket) for group in groups)).outcome
        )
    return rates, values


@pytest.mark.parametrize(
    ("served", "held_out"), [(500, 500), pytest.param(1800, 200, marks=pytest.mark.drill)]
)
def test_daily_checks_of_conversions_have_a_5_percent_false_positive_rate(served, held_out):
    experiments = [simulate_shop_outcomes(seed, served, held_out, lift=0) for seed in range(300)]
    for metric in zip(*experiments, strict=True):
        assert 4 <= sum("better" in days or "worse" in days for days in metric) <= 24


def test_planted_lift_in_conversions_is_detected_despite_large_orders():
    experiments = [simulate_shop_outcomes(seed, 1000, 1000, lift=0.2) for seed in range(30)]
    for metric in zip(*experiments, strict=True):
        assert sum(days[-1] == "better" for days in metric) >= 25


def test_few_conversions_are_inconclusive():
    assert Comparison(Group(1000, 12, 12), Group(1000, 1, 1)).lift is None
    assert Comparison(Group(1000, 0, 0), Group(1000, 0, 0)).lift is None
