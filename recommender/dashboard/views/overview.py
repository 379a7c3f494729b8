"""The overview: clicks, click-through rate, conversions, and the next thing to do."""

import time
from dataclasses import replace
from typing import NamedTuple

from django.db.models import Count, F, Q
from django.utils.translation import gettext as _

from recommender.analytics import conversions, experiments
from recommender.dashboard import charts, runs
from recommender.dashboard.click_tables import build_click_table, sum_clicks, sum_page_clicks
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.formatting import compute_ratio, format_count, format_money, format_percent
from recommender.dashboard.page_lists import Tile
from recommender.dashboard.report import Report
from recommender.dashboard.tables import Column, Table
from recommender.health import check_health
from recommender.health.findings import LEVELS, Finding
from recommender.models.analytics import DayTotal, PositionTotal
from recommender.models.visits import Visit
from recommender.pipeline import results
from recommender.time_units import DAY

PERIOD_DAYS = 30
TOP_PAGE_COUNT = 5


class Suggestion(NamedTuple):
    text: str
    link_text: str
    url: str


def build_report(dashboard: DashboardContext) -> Report:
    findings = list_findings(dashboard)
    problems = [finding for finding in findings if finding.level != "ok"]
    if not any(finding.key == "tables" and finding.level == "ok" for finding in findings):
        return Report("overview", _("Overview"), [], {"problems": problems})

    period = PositionTotal.objects.filter_local().filter(day__gt=int(time.time()) // DAY - PERIOD_DAYS)
    link_days = list(sum_clicks(period, F("day")))
    impression_count, click_count = (sum(row[index] for row in link_days) for index in (1, 2))
    stored = count_stored_visits(Q(site__in=dashboard.sites))
    bounces = dict(DayTotal.objects.filter_local().values_list("day", "bounces"))
    visit_days = {day: (stored.get(day, 0), bounces.get(day, 0)) for day in sorted(stored | bounces)}
    series = [_("Two or more pages"), _("One page")]
    visits_table = Table(
        "visits",
        _("Visits per day"),
        [Column(_("Day"), "day"), *(Column(name, "count") for name in series)],
        [(day, *counts) for day, counts in visit_days.items()],
    )
    visit_counts = {
        "stored": format_count(sum(stored.values())),
        "bounces": format_count(sum(bounces.values())),
    }
    context = {
        "problems": problems,
        "suggestion": None if problems else _choose_suggestion(dashboard),
        "running": runs.get_progress(),
        "clicks_chart": charts.build_daily_chart(
            {day: [clicks] for day, _shown, clicks in link_days}, [_("Clicks")]
        ),
        "visits_chart": charts.build_daily_chart(visit_days, series),
        "tiles": [
            (_("Clicks"), format_count(click_count), _("on recommended links, in the last 30 days")),
            (
                _("Click-through rate"),
                format_percent(compute_ratio(click_count, impression_count)),
                _("of %(count)s impressions") % {"count": format_count(impression_count)},
            ),
            _build_conversions_tile(),
            (
                _("Visits"),
                format_count(sum(map(sum, visit_days.values()))),
                _("on record: %(stored)s of two or more pages, %(bounces)s of one") % visit_counts,
            ),
        ],
    }
    return Report("overview", _("Overview"), [_build_top_pages_table(dashboard), visits_table], context)


def list_findings(dashboard: DashboardContext) -> list[Finding]:
    """Return the status's findings, most severe first, without paths that this user may not see."""
    findings = sorted(check_health().findings, key=lambda finding: -LEVELS.index(finding.level))
    return [replace(finding, message=dashboard.mask_paths(finding.message)) for finding in findings]


def count_stored_visits(*site_conditions: Q) -> dict[int, int]:
    """Count the stored visits by day. The run has counted all but the newest days."""
    counts = results.count_visits_by_day(*site_conditions)
    newest = Visit.objects.filter(*site_conditions, day__gte=max(counts, default=0))
    return counts | dict(newest.values_list("day").annotate(visit_count=Count("*")))


def _build_conversions_tile() -> Tile:
    totals = conversions.query_totals(PERIOD_DAYS)
    summary, sums = conversions.summarize_conversions(totals, ""), conversions.sum_values(totals)
    values = {
        "count": format_count(summary.attributed_conversions),
        "value": " + ".join(format_money(value, currency) for currency, value in sums.items()),
    }
    if not summary.conversions:
        note = _("none in the last 30 days")
    elif sums:
        note = _("worth %(value)s; %(count)s followed a click") % values
    else:
        note = _("%(count)s followed a click") % values
    return _("Conversions"), format_count(summary.conversions), note


def _build_top_pages_table(dashboard: DashboardContext) -> Table:
    rows = sum_page_clicks(dashboard, "inbound_", clicked_only=True)
    table = build_click_table("targets", _("Most clicked recommendations"), Column(_("Page"), "page"), rows)
    return replace(table, help_text=_("Over all days on record."), page_size=TOP_PAGE_COUNT)


def _choose_suggestion(dashboard: DashboardContext) -> Suggestion:
    totals = PositionTotal.objects.filter_local()
    if experiments.find_latest_name() is None and totals.filter(clicked__gt=0).exists():
        text = _("Visitors click the links. A holdout shows whether they read or buy more because of them.")
        return Suggestion(text, _("Set up a holdout"), dashboard.get_url("dashboard_proof") + "#holdout")
    if not totals.exists():
        text = _("No finished visit has seen a link yet. See what visitors will be offered.")
        return Suggestion(text, _("Try it"), dashboard.get_url("dashboard_try"))
    text = _("Look for links that your pages lack, links that nobody follows, and dead ends.")
    return Suggestion(text, _("Open the link audit"), dashboard.get_url("dashboard_audit"))
