"""The holdout section of the analytics report."""

from typing import Any

from django.utils.translation import gettext as _

from recommender.analytics.experiments import Experiment
from recommender.analytics.statistics import MIN_GROUP_VISITS, Comparison
from recommender.conf import get_config
from recommender.dashboard import charts, formatting
from recommender.dashboard.tables import Column, Table


def build_groups_table(experiment: Experiment, currency: str) -> Table:
    holdout_labels = {
        "": _("No links"),
        "blend": _("Ranked by the blend"),
        "complex": _("Ranked by complex rules"),
        "popular": _("Popular pages only"),
    }
    columns = [
        Column(_("Visits with")),
        Column(_("Visits"), "count"),
        Column(_("Pages per visit"), "decimal"),
    ]
    comparisons = [experiment.pages]
    if _has_total(experiment.conversions):
        value_label = formatting.append_currency(_("Value per visit"), currency)
        columns += Column(_("Conversion rate"), "share"), Column(value_label, "decimal")
        comparisons += experiment.conversions, experiment.value
    named_groups = [
        (_("Your usual links"), [comparison.served for comparison in comparisons]),
        (holdout_labels[experiment.ranking], [comparison.held_out for comparison in comparisons]),
    ]
    rows = [
        (name, groups[0].visits, *(formatting.compute_ratio(group.total, group.visits) for group in groups))
        for name, groups in named_groups
    ]
    return Table("holdout", _("Holdout"), columns, rows)


def describe_experiment(experiment: Experiment, currency: str) -> dict[str, Any]:
    metrics = [
        (
            experiment.pages,
            _("Pages per visit"),
            _("Visitors read more with your usual links"),
            _("Visitors read less with your usual links"),
        ),
        (
            experiment.conversions,
            _("Conversion rate"),
            _("More visits convert with your usual links"),
            _("Fewer visits convert with your usual links"),
        ),
        (
            experiment.value,
            formatting.append_currency(_("Value per visit"), currency),
            _("Visits earn more with your usual links"),
            _("Visits earn less with your usual links"),
        ),
    ]
    return {
        "metrics": [_describe_metric(*each) for each in metrics if each is metrics[0] or _has_total(each[0])],
        "value_cap": _has_total(experiment.value) and formatting.format_money(experiment.value_cap, currency),
        "share": get_config().HOLDOUT and formatting.format_percent(get_config().HOLDOUT),
        "days": [
            formatting.get_date(day) for day in (experiment.first_day, experiment.last_day) if day is not None
        ],
    }


def _has_total(comparison: Comparison) -> bool:
    return bool(comparison.served.total or comparison.held_out.total)


def _describe_metric(comparison: Comparison, name: str, better: str, worse: str) -> dict[str, Any]:
    lift = comparison.lift
    headlines = {
        # Waiting does not help a holdout that has ended.
        "early": _("Too early to tell") if get_config().HOLDOUT else _("It ended too early to tell"),
        "better": better,
        "worse": worse,
        "same": _("No difference worth having"),
    }
    has_enough_visits = min(comparison.served.visits, comparison.held_out.visits) >= MIN_GROUP_VISITS
    return {
        "name": name,
        "outcome": comparison.outcome,
        "headline": headlines[comparison.outcome],
        "lift": lift and {bound: formatting.format_change(value) for bound, value in lift._asdict().items()},
        "axis": lift and charts.build_interval_axis(lift),
        "min_visits": not has_enough_visits and formatting.format_count(MIN_GROUP_VISITS),
    }
