"""The conversions section of the analytics report, and its results by strategy and by list."""

from typing import Any

from django.db.models import F
from django.utils.translation import gettext as _

from recommender.analytics.conversions import (
    ConversionSummary,
    query_totals,
    summarize_by,
    summarize_conversions,
)
from recommender.dashboard import charts
from recommender.dashboard.click_tables import sum_clicks
from recommender.dashboard.formatting import append_currency, format_count, format_decimal
from recommender.dashboard.tables import Column, Table
from recommender.models.analytics import ListTotal


def build_conversion_section(currency: str) -> tuple[list[Table], dict[str, Any] | None]:
    """Return the section's tables, and its template context, which is None without conversions."""
    totals = query_totals()
    days, names, lists = (summarize_by(field, totals, currency) for field in ("day", "name", "label"))
    value_label, attributed_label = (
        append_currency(each, currency) for each in (_("Value"), _("Attributed value"))
    )
    columns = [
        Column(_("Conversions"), "count"),
        Column(value_label, "decimal"),
        Column(_("Attributed conversions"), "count", is_minor=True),
        Column(attributed_label, "decimal"),
    ]
    day_rows, name_rows = ([(key, *summary) for key, summary in each.items()] for each in (days, names))
    tables = [
        *_build_list_tables(lists, columns[2:] if days else []),
        Table(
            "conversion_days", _("Conversions by day"), [Column(_("Day"), "day"), *columns], day_rows[::-1]
        ),
        Table("conversion_names", _("Conversions by name"), [Column(_("Name")), *columns], name_rows),
    ]
    if not days:
        return tables, None
    total, series = summarize_conversions(totals, currency), [_("After a click"), _("Other")]
    return tables, {
        "tiles": [
            (_("Conversions"), format_count(total.conversions), _("in finished visits")),
            (value_label, format_decimal(total.value), _("recorded with the conversions")),
            (
                _("Attributed conversions"),
                format_count(total.attributed_conversions),
                _("followed a click on our link to one of their items"),
            ),
            (
                attributed_label,
                format_decimal(total.attributed_value),
                _("the whole value of those conversions"),
            ),
        ],
        "count_chart": charts.build_daily_chart(
            {day: [part, count - part] for day, count, _value, part, _value_part in day_rows}, series
        ),
        "value_heading": append_currency(_("Value per day"), currency),
        "value_chart": charts.build_daily_chart(
            {day: [part, max(value - part, 0)] for day, _count, value, _count_part, part in day_rows},
            series,
            format_decimal,
        ),
    }


def _build_list_tables(
    summaries: dict[str, ConversionSummary], attribution_columns: list[Column]
) -> list[Table]:
    lists: dict[str, list[float]] = {}
    strategies: dict[str, list[float]] = {}
    for label, shown, clicked in sum_clicks(ListTotal.objects.filter_local(), F("label")):
        summary = summaries.get(label, ConversionSummary())
        lists[label] = counts = [shown, clicked, summary.conversions, summary.value]
        strategy = label.partition(" ")[0]
        strategies[strategy] = [*map(sum, zip(strategies.get(strategy, [0] * 4), counts, strict=True))]

    def build_table(key: str, title: str, heading: str, totals: dict[str, list[float]]) -> Table:
        columns = [
            Column(heading),
            Column(_("Impressions"), "count", is_minor=True),
            Column(_("Clicks"), "count"),
            Column(_("Click-through rate"), "bar", is_minor=bool(attribution_columns)),
            *attribution_columns,
        ]
        rows = [
            (name, shown, clicked, clicked / shown, *attributed)[: len(columns)]
            for name, (shown, clicked, *attributed) in sorted(totals.items(), key=lambda item: -item[1][0])
        ]
        return Table(key, title, columns, rows, _("No finished visit has shown a link yet."))

    return [
        build_table("strategies", _("By strategy"), _("Strategy"), strategies),
        build_table("lists", _("By list"), _("Strategy and arguments"), lists),
    ]
