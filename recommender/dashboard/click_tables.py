"""Tables of impressions, clicks and click-through rate."""

from collections.abc import Callable
from typing import Any

from django.db.models import IntegerField, QuerySet, Sum
from django.db.models.functions import Coalesce
from django.utils.translation import gettext as _

from recommender.dashboard.context import DashboardContext
from recommender.dashboard.tables import Column, Table
from recommender.models.analytics import ALL_WEEKS, PageTotal
from recommender.models.pages import Page


def sum_clicks(totals: QuerySet[Any], field: Any, prefix: str = "") -> Any:
    """Select (value of `field`, impressions, clicks), where `prefix` starts the names of the two counts."""
    sums = {"impressions": Sum(f"{prefix}shown"), "clicks": Sum(f"{prefix}clicked")}
    return totals.annotate(key=field).values_list("key").annotate(**sums).order_by("key")


def sum_page_clicks(dashboard: DashboardContext, prefix: str = "", clicked_only: bool = False) -> Any:
    """Like `sum_clicks`, for each of this project's pages, largest first. Former paths count for a page."""
    totals = PageTotal.objects.filter(week=ALL_WEEKS, **{f"{prefix}shown__gt": 0})
    if dashboard.is_database_shared:
        totals = totals.filter(page__site__in=dashboard.sites)
    # Grouping every page takes four times as long as grouping only the renamed ones.
    merged_pages = Page.objects.filter(merged_into__isnull=False)
    renamed_ids = merged_pages.values("id").union(merged_pages.values("merged_into"))
    page_id = Coalesce("page__merged_into", "page", output_field=IntegerField())
    renamed = sum_clicks(totals.filter(page__in=renamed_ids), page_id, prefix).order_by()
    others = totals.exclude(page__in=renamed_ids).values_list("page", f"{prefix}shown", f"{prefix}clicked")
    if clicked_only:
        renamed, others = renamed.filter(clicks__gt=0), others.filter(**{f"{prefix}clicked__gt": 0})
    return renamed.union(others, all=True).order_by("-clicks" if clicked_only else "-impressions", "key")


def build_click_table(
    key: str, title: str, first_column: Column, rows: Any, get_label: Callable[[Any], Any] = int
) -> Table:
    """`rows` are those of `sum_clicks`."""
    columns = [
        first_column,
        Column(_("Impressions"), "count", is_minor=True),
        Column(_("Clicks"), "count"),
        Column(_("Click-through rate"), "bar"),
    ]
    return Table(
        key,
        title,
        columns,
        rows,
        empty_text=_("No finished visit has shown a link yet."),
        build_rows=lambda rows: [
            (get_label(key), shown, clicks, clicks / shown) for key, shown, clicks in rows
        ],
    )
