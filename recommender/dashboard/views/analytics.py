"""Impressions, clicks, conversions and the holdout experiment."""

from django.db.models import F
from django.utils.translation import gettext as _

from recommender.analytics import conversions, experiments
from recommender.capture.log import TRAIL
from recommender.dashboard import charts, formatting
from recommender.dashboard.click_tables import build_click_table, sum_clicks, sum_page_clicks
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.report import Report
from recommender.dashboard.tables import Column
from recommender.dashboard.views import holdout
from recommender.dashboard.views.conversions import build_conversion_section
from recommender.models.analytics import PositionTotal
from recommender.serving.links import REASONS


def build_report(dashboard: DashboardContext) -> Report:
    totals = PositionTotal.objects.filter_local()
    days = list(sum_clicks(totals, F("day")))
    shown, clicked = (sum(row[index] for row in days) for index in (1, 2))
    # A position in a trail is a distance from the page, not a rank.
    positions = sum_clicks(totals.exclude(reason=TRAIL), F("position") + 1)
    reasons = sum_clicks(totals, F("reason")).order_by("-impressions", "key")
    sources, targets = sum_page_clicks(dashboard), sum_page_clicks(dashboard, "inbound_")
    tables = [
        build_click_table("positions", _("By position in a list"), Column(_("Position")), positions),
        build_click_table(
            "reasons", _("By reason"), Column(_("Reason")), reasons, lambda key: str(REASONS.get(key, key))
        ),
        build_click_table("sources", _("By the page that showed them"), Column(_("Page"), "page"), sources),
        build_click_table("targets", _("By the page that they led to"), Column(_("Page"), "page"), targets),
        build_click_table("days", _("By day"), Column(_("Day"), "day"), days[::-1]),
    ]
    # Values in different currencies cannot be added, so the report shows one currency at a time.
    currencies = list(conversions.sum_values(conversions.query_totals())) or [""]
    if (currency := dashboard.request.GET.get("currency", currencies[0])) not in currencies:
        currency = currencies[0]
    conversion_tables, conversion_context = build_conversion_section(currency)
    tables += conversion_tables
    if experiment := experiments.get_latest_experiment(currency):
        tables.append(holdout.build_groups_table(experiment, currency))
    context = {
        "tiles": [
            (_("Impressions"), formatting.format_count(shown), _("in finished visits")),
            (_("Clicks"), formatting.format_count(clicked), _("on our links, not on the site's own")),
            (
                _("Click-through rate"),
                formatting.format_percent(formatting.compute_ratio(clicked, shown)),
                _("clicks for each impression"),
            ),
        ],
        "shown_chart": charts.build_daily_chart(
            {day: [shown] for day, shown, _clicked in days}, [_("Impressions")]
        ),
        "rate_chart": charts.build_daily_chart(
            {day: [clicked / shown] for day, shown, clicked in days},
            [_("Click-through rate")],
            formatting.format_percent,
        ),
        "conversions": conversion_context,
        "holdout": experiment and holdout.describe_experiment(experiment, currency),
        "currency": currency,
        "currencies": currencies,
    }
    return Report("analytics", _("Performance"), tables, context)
