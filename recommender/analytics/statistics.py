"""Compare two groups' means per visit, with an interval that allows for a check every day."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

MIN_GROUP_VISITS = 300
"""The visits that each group needs: the metrics are skewed, and the mean of fewer is not yet normal."""
MIN_EFFECTIVE_VISITS = 10
"""The least visits per unit of relative variance. For a rate, it is about the expected conversions."""
CRITICAL_VALUE = 2.85
"""Pocock's boundary in standard errors: 90 daily checks cross it in 5% of experiments with no effect."""
NEGLIGIBLE_LIFT = 0.02
CAPPED_FRACTION = 0.05
"""Up to this fraction of the converting visits count at a cap, so that outliers cannot decide a result."""
BUCKETS_PER_DOUBLING = 4

type Outcome = Literal["early", "better", "worse", "same"]


class Group(NamedTuple):
    """One metric in one group: the number of visits, and the sum of its values and of their squares."""

    visits: int = 0
    total: float = 0
    sum_of_squares: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.visits if self.visits else 0.0

    @property
    def relative_variance(self) -> float:
        """The variance over the squared mean."""
        return max(self.sum_of_squares * self.visits / self.total**2 - 1, 0)


type Histogram = Mapping[int, Group]
"""The positive values of a group's visits, by bucket."""


class Lift(NamedTuple):
    """The change in a metric, as a fraction of the holdout's, with its 95% interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    served: Group
    held_out: Group

    @property
    def lift(self) -> Lift | None:
        """None until both groups have enough data."""
        groups = self.served, self.held_out
        min_visits = min(group.visits for group in groups)
        if min_visits < MIN_GROUP_VISITS or not all(group.total for group in groups):
            return None
        # A small group with no large value underestimates its variance: use the pooled one as a floor.
        pooled_variance = Group._make(map(sum, zip(*groups, strict=True))).relative_variance
        if min_visits < MIN_EFFECTIVE_VISITS * pooled_variance:
            return None
        # The standard error of the logarithm of the ratio.
        standard_error = math.sqrt(
            sum(max(group.relative_variance, pooled_variance) / (group.visits - 1) for group in groups)
        )
        ratio, margin = self.served.mean / self.held_out.mean, math.exp(CRITICAL_VALUE * standard_error)
        return Lift(ratio - 1, ratio / margin - 1, ratio * margin - 1)

    @property
    def outcome(self) -> Outcome:
        if (lift := self.lift) is None:
            return "early"
        if lift.low > 0:
            return "better"
        if lift.high < 0:
            return "worse"
        return "same" if max(-lift.low, lift.high) < NEGLIGIBLE_LIFT else "early"


def get_value_bucket(value: float) -> int:
    return math.floor(BUCKETS_PER_DOUBLING * math.log2(value))


def find_cap_bucket(*histograms: Histogram) -> int:
    """The last bucket whose values count in full. All groups share it, so that it favours none."""
    counts = Counter[int]()
    for histogram in histograms:
        counts.update({bucket: group.visits for bucket, group in histogram.items()})
    remaining = CAPPED_FRACTION * counts.total()
    for bucket in sorted(counts, reverse=True):
        if (remaining := remaining - counts[bucket]) < 0:
            return bucket
    return 0


def get_value_cap(cap_bucket: int) -> float:
    return float(2 ** ((cap_bucket + 1) / BUCKETS_PER_DOUBLING))


def sum_capped_values(visit_count: int, histogram: Histogram, cap_bucket: int) -> Group:
    cap = get_value_cap(cap_bucket)
    capped_count = sum(group.visits for bucket, group in histogram.items() if bucket > cap_bucket)
    uncapped = [group for bucket, group in histogram.items() if bucket <= cap_bucket]
    return Group(
        visit_count,
        sum(group.total for group in uncapped) + capped_count * cap,
        sum(group.sum_of_squares for group in uncapped) + capped_count * cap**2,
    )
