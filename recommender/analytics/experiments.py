"""The totals of an experiment's served and held-out groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import Max, Min, Sum

from recommender.analytics import statistics
from recommender.analytics.statistics import Comparison, Group
from recommender.analytics.totals import Totals
from recommender.capture.finished import FinishedVisit
from recommender.conf import get_config
from recommender.models.analytics import ExperimentTotal, ExperimentValueTotal
from recommender.models.projects import get_project

MAX_VISIT_LENGTH = 50
"""A longer visit counts as this many pages, so that a few of them cannot decide the result."""


class Experiment(NamedTuple):
    pages: Comparison
    conversions: Comparison
    # Each visit's value counts up to `value_cap`.
    value: Comparison
    value_cap: float
    # What the held-out visits got; empty for no links.
    ranking: str
    first_day: int | None
    last_day: int | None


def get_current_experiment() -> str:
    return f"{get_config().RANKING} {get_config().HOLDOUT} {get_config().HOLDOUT_RANKING or ''}"


def count_groups(visits: Sequence[FinishedVisit]) -> list[Totals]:
    groups, histograms, name = Totals(ExperimentTotal), Totals(ExperimentValueTotal), get_current_experiment()
    for visit in visits:
        if visit.held_out is None:
            continue
        key = get_project(visit.site), visit.day, name, visit.held_out
        length = min(len(visit.steps), MAX_VISIT_LENGTH)
        groups.add(key, (1, length, length**2, int(bool(visit.conversions))))
        for currency in {each.currency for each in visit.conversions if each.value}:
            value = sum(each.value for each in visit.conversions if each.currency == currency)
            histograms.add((*key, currency, statistics.get_value_bucket(value)), (1, value, value**2))
    return [groups, histograms]


def find_latest_name() -> str | None:
    """Return the name of the running experiment, else of the most recent one, else None."""
    if get_config().HOLDOUT:
        return get_current_experiment()
    # Visits in progress when an experiment ended are stored with HOLDOUT = 0.0.
    past_totals = ExperimentTotal.objects.filter_local().exclude(experiment__contains=" 0.0 ")
    return past_totals.order_by("-day", "-visits").values_list("experiment", flat=True).first()


def get_latest_experiment(currency: str = "") -> Experiment | None:
    """Compare the groups of the experiment of `find_latest_name`, counting only the values in `currency`."""
    if (name := find_latest_name()) is None:
        return None
    totals = ExperimentTotal.objects.filter_local().filter(experiment=name)
    buckets = ExperimentValueTotal.objects.filter_local().filter(experiment=name, currency=currency)
    lengths, conversions, histograms = [], [], []
    for held_out in False, True:
        sums = (Sum(field, default=0) for field in ("visits", "pages", "sum_of_squares", "converting_visits"))
        visit_count, *page_sums, converting_count = totals.filter(held_out=held_out).aggregate(*sums).values()
        lengths.append(Group(visit_count, *page_sums))
        conversions.append(Group(visit_count, converting_count, converting_count))
        rows: Any = buckets.filter(held_out=held_out).values_list("bucket")
        rows = rows.annotate(Sum("visits"), Sum("value"), Sum("sum_of_squares"))
        histograms.append({bucket: Group(*counts) for bucket, *counts in rows})
    cap_bucket = statistics.find_cap_bucket(*histograms)
    values = (
        statistics.sum_capped_values(group.visits, histogram, cap_bucket)
        for group, histogram in zip(lengths, histograms, strict=True)
    )
    return Experiment(
        pages=Comparison(*lengths),
        conversions=Comparison(*conversions),
        value=Comparison(*values),
        value_cap=statistics.get_value_cap(cap_bucket),
        ranking=name.rpartition(" ")[2],
        **totals.aggregate(first_day=Min("day"), last_day=Max("day")),
    )
