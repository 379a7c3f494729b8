"""Diagnostics: every finding of the status, the ranking's accuracy and weights, and the runs."""

from typing import Any

from django.db.models import Count, Q
from django.utils.translation import gettext as _

from recommender.conf import get_config
from recommender.dashboard import charts, runs
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.feature_labels import build_feature_bars
from recommender.dashboard.formatting import compute_ratio, format_count, format_percent
from recommender.dashboard.report import Report
from recommender.dashboard.tables import Column, Table
from recommender.dashboard.views.overview import count_stored_visits, list_findings
from recommender.models.analytics import DayTotal
from recommender.models.pages import RECOMMENDABLE_STATUSES
from recommender.models.runs import SiteRun
from recommender.pipeline import results

COVERAGE_DAYS = 7
MIN_FEATURE_WEIGHT = 0.001


def build_report(dashboard: DashboardContext) -> Report:
    run = results.get_published_run()
    counts = run.counts if run else {}
    fit = SiteRun.objects.filter(run=run, site=dashboard.project).values_list("fit", flat=True).first()
    pages = dashboard.get_pages().aggregate(
        known=Count("*"), recommendable=Count("id", filter=Q(status__in=RECOMMENDABLE_STATUSES))
    )
    context = {
        "findings": list_findings(dashboard),
        "mined_at": run and run.finished,
        "checked_at": runs.get_last_check_time(),
        "tiles": [
            (
                _("Recommendable pages"),
                format_count(pages["recommendable"]),
                _("of %(pages)s known") % {"pages": format_count(pages["known"])},
            ),
            _build_coverage_tile(),
            (
                _("Rules"),
                format_count(counts.get("stored_rules", 0)),
                _("and %(trails)s trails") % {"trails": format_count(counts.get("trails", 0))},
            ),
        ],
    }
    tables = [_build_visits_table(counts.get("visits", 0)), runs.build_runs_table(dashboard)]
    return Report("diagnostics", _("Diagnostics"), tables, context | _describe_fit(fit or {}))


def _build_coverage_tile() -> tuple[str, str, str]:
    days = DayTotal.objects.filter_local().order_by("-day")[:COVERAGE_DAYS]
    view_count = sum(day.views for day in days)
    any_share = compute_ratio(sum(day.views_with_links for day in days), view_count)
    learned_share = compute_ratio(sum(day.views_with_learned_links for day in days), view_count)
    note = _("in the last 7 days with page views; %(share)s had any link") % {
        "share": format_percent(any_share)
    }
    return (
        _("Page views with learned links"),
        format_percent(learned_share),
        note if view_count else _("none is counted yet"),
    )


def _build_visits_table(rule_visit_count: int) -> Table:
    read_count = sum(results.count_visits_by_day().values())
    stored_count = sum(count_stored_visits().values())
    rows = [
        (_("Mined: two or more recommendable pages"), rule_visit_count),
        (_("Not mined: fewer than two recommendable pages"), read_count - rule_visit_count),
        (_("Stored since the last run"), stored_count - read_count),
        (_("All stored visits"), stored_count),
    ]
    return Table("visits", _("Stored visits"), [Column(_("Group")), Column(_("Visits"), "count")], rows)


def _describe_fit(fit: dict[str, Any]) -> dict[str, Any]:
    methods = {
        "blend": _("The blend"),
        "trails": _("Trails"),
        "complex": _("Complex rules"),
        "direct": _("Direct rules"),
        "popular": _("Popular pages"),
    }
    accuracy = fit.get("accuracy", {})
    return {
        "accuracy": charts.build_bars(
            {name: accuracy[key] for key, name in methods.items() if key in accuracy}
        ),
        "current_method": methods[get_config().RANKING],
        "step_count": format_count(fit.get("steps", 0)),
        "weights": build_feature_bars(fit.get("weights", {}), MIN_FEATURE_WEIGHT),
    }
