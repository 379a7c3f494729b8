"""Conversions: their attribution to clicks, their totals, and the orders among them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet, Sum

from recommender import database
from recommender.analytics.orders import (
    OrderRow,
    compute_paths_digest,
    remove_imported_orders,
    resolve_item_ids,
    resolve_item_paths,
    store_orders,
)
from recommender.analytics.totals import Totals
from recommender.capture.finished import Conversion, FinishedVisit
from recommender.catalogue.pages import get_or_create_page_ids
from recommender.conf import get_config
from recommender.models.analytics import ConversionTotal
from recommender.models.projects import get_project
from recommender.time_units import DAY


class ConversionSummary(NamedTuple):
    conversions: int = 0
    value: float = 0.0
    # The conversions that followed a click on a recommendation of one of their items, and their whole value.
    attributed_conversions: int = 0
    attributed_value: float = 0.0


def store_conversions(visits: Sequence[FinishedVisit]) -> None:
    conversions = [(visit, conversion) for visit in visits for conversion in visit.conversions]
    item_paths = resolve_item_paths({path for _, conversion in conversions for path in conversion.paths})
    site_paths = defaultdict[str, set[str]](set)
    for visit, conversion in conversions:
        site_paths[visit.site].update(item_paths[path] for path in conversion.paths)
    page_ids = {
        site: get_or_create_page_ids(site, [path for path in paths if not get_config().excludes(path)])
        for site, paths in site_paths.items()
    }
    item_ids = resolve_item_ids(
        {page for ids in page_ids.values() for page in ids.values()}
        | {page for visit, _ in conversions for step in visit.steps for page in step.clicked}
    )
    totals, orders = Totals(ConversionTotal), []
    for visit, conversion in conversions:
        paths, placed_at = (item_paths[path] for path in conversion.paths), int(conversion.time)
        pages = {path: page for path in paths if (page := page_ids[visit.site].get(path))}
        label = _find_attributed_list(
            visit, conversion, {item_ids[page] for page in pages.values()}, item_ids
        )
        key = get_project(visit.site), placed_at // DAY, conversion.name, label, conversion.currency
        totals.add(key, (1, conversion.value))
        if len(pages) >= 2:
            packed_pages = database.pack_integers(pages.values())
            orders.append(OrderRow(placed_at, True, packed_pages, compute_paths_digest(pages), None))
    totals.save()
    store_orders(remove_imported_orders(orders))


def _find_attributed_list(
    visit: FinishedVisit, conversion: Conversion, items: set[int], item_ids: Mapping[int, int]
) -> str:
    """The label of the last list in which one of `items` was clicked before the conversion, or ""."""
    labels = (
        step.get_list_label(page)
        for step in reversed(visit.steps)
        if step.time <= conversion.time
        for page in sorted(step.clicked)
        if item_ids.get(page) in items
    )
    return next(labels, "")


def query_totals(day_count: int | None = None) -> QuerySet[ConversionTotal]:
    """Select this project's totals for the last `day_count` days including today, or for all stored days."""
    first_day = int(time.time()) // DAY - day_count + 1 if day_count else 0
    return ConversionTotal.objects.filter_local().filter(day__gte=first_day)


def sum_values(totals: QuerySet[ConversionTotal]) -> dict[str, float]:
    """Map each currency that has a value in `totals` to its sum. The most used currency is first."""
    rows = totals.filter(value__gt=0).values_list("currency").annotate(Sum("value"))
    return dict(rows.alias(use_count=Sum("conversions")).order_by("-use_count", "currency"))


def summarize_by(
    field: str, totals: QuerySet[ConversionTotal], currency: str
) -> dict[Any, ConversionSummary]:
    """Sum `totals` for each value of `field`. All conversions count, but only the values in `currency`."""
    attributed, in_currency = ~Q(label=""), Q(currency=currency)
    rows = totals.values_list(field).annotate(
        all_conversions=Sum("conversions"),
        all_value=Sum("value", filter=in_currency, default=0),
        attributed_conversions=Sum("conversions", filter=attributed, default=0),
        attributed_value=Sum("value", filter=attributed & in_currency, default=0),
    )
    return {key: ConversionSummary(*sums) for key, *sums in rows.order_by(field)}


def summarize_conversions(totals: QuerySet[ConversionTotal], currency: str) -> ConversionSummary:
    return next(iter(summarize_by("project", totals, currency).values()), ConversionSummary())
