"""Journeys: the mined trails, by how often visitors walked them."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.db.models import F, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from recommender.dashboard.context import DashboardContext
from recommender.dashboard.report import Report
from recommender.dashboard.search import parse_search_path, search_pages
from recommender.dashboard.tables import Column, Row, Table
from recommender.dashboard.trail_graph import build_trail_diagram
from recommender.models.runs import Trail
from recommender.pipeline import results
from recommender.url_normalization import MAX_PATH_LENGTH

PAGE_SIZE = 20
# Keeps a trail whose measure equals a filter's threshold but for rounding.
EPSILON = 1e-12


class TrailFilterForm(forms.Form):
    through = forms.CharField(
        label=gettext_lazy("Includes a page (title or address)"), max_length=MAX_PATH_LENGTH, required=False
    )
    links = forms.IntegerField(label=gettext_lazy("Min. steps"), min_value=1, max_value=1000, required=False)
    confidence = forms.FloatField(
        label=gettext_lazy("Min. confidence, %"), min_value=0, max_value=100, required=False
    )
    support = forms.FloatField(label=gettext_lazy("Min. support"), min_value=0, required=False)


def build_report(dashboard: DashboardContext) -> Report:
    trails = results.query_trails().filter(site__in=dashboard.sites)
    # A one-step trail is walked more than any trail that contains it, and would fill the first page.
    min_links = 2 if trails.filter(links__gte=2).exists() else 1
    form = TrailFilterForm({"links": min_links} | dashboard.request.GET.dict(), label_suffix="")
    page_ids = _find_page_ids(dashboard, form.cleaned_data["through"]) if form.is_valid() else set()
    trail_ids = _filter_trails(trails, form.cleaned_data, page_ids)

    def build_rows(ids: list[int]) -> list[Row]:
        return [
            (trail.page_ids, trail.walk_count, trail.confidence, trail.support) for trail in _load_trails(ids)
        ]

    table = Table(
        "trails",
        _("Top journeys"),
        [
            Column(_("Journey"), "trail"),
            Column(_("Completed"), "count"),
            Column(_("Confidence"), "share"),
            Column(_("Support"), "decimal", is_minor=True),
        ],
        trail_ids,
        empty_text=_("No journey matches.") if dashboard.request.GET else _("No trail has been mined yet."),
        help_text=_(
            "Completed counts the times that a visitor took exactly these steps. Confidence multiplies each "
            "step's share of its page's steps. Support is the traffic on the steps, where an average "
            "one has 1."
        ),
        page_size=PAGE_SIZE,
        build_rows=build_rows,
    )
    context = {
        "form": form,
        "flow": build_trail_diagram(dashboard, _load_trails(trail_ids[:PAGE_SIZE]), page_ids or ()),
    }
    return Report("trails", _("Journeys"), [table], context)


def _find_page_ids(dashboard: DashboardContext, text: str) -> set[int] | None:
    """Return the page at the address `text`, or else all pages that match it. None means no filter."""
    if not text:
        return None
    rows = search_pages(dashboard.get_visible_pages(), text).values_list("id", "path")
    rows = rows.filter(path=parse_search_path(text)) or rows
    return {page_id for page_id, path in rows if dashboard.can_see_path(path)}


def _filter_trails(trails: QuerySet[Trail], filters: dict[str, Any], page_ids: set[int] | None) -> Any:
    if page_ids == set():
        return []
    trails = trails.filter(
        links__gte=filters["links"] or 1,
        confidence__gte=(filters["confidence"] or 0) / 100 - EPSILON,
        support__gte=(filters["support"] or 0) - EPSILON,
    )
    trails = trails.order_by(F("walk_count").desc(nulls_last=True), "-expected_count", "id")
    if page_ids is None:
        return trails.values_list("id", flat=True)
    tokens = set(map(str, page_ids))
    rows = trails.values_list("id", "pages")
    return [trail_id for trail_id, pages in rows if not tokens.isdisjoint(pages.split())]


def _load_trails(ids: Sequence[int]) -> list[Trail]:
    ids = list(ids)
    trails = Trail.objects.in_bulk(ids)
    return [trails[trail_id] for trail_id in ids if trail_id in trails]
