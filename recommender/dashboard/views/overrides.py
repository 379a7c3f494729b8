"""The switch, the pins, blocks and page types in force, and who changed what."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from django.utils.encoding import uri_to_iri
from django.utils.translation import gettext as _

from recommender.dashboard.context import DashboardContext, PageLabel
from recommender.dashboard.history import list_history
from recommender.dashboard.override_changes import query_visible_overrides
from recommender.dashboard.pin_states import PinChecker
from recommender.dashboard.report import Report
from recommender.dashboard.tables import Column, Row, Table
from recommender.models.overrides import Block, Pin, TypeOverride
from recommender.models.state import State


def build_report(dashboard: DashboardContext) -> Report:
    tables, model_names, add_urls = [], [], {}
    for model_name, model, build_table in (
        ("pin", Pin, _build_pins_table),
        ("block", Block, _build_blocks_table),
        ("typeoverride", TypeOverride, _build_types_table),
    ):
        if dashboard.can_view_model(model_name):
            model_names.append(model_name)
            table = build_table(dashboard, query_visible_overrides(dashboard, model))
            tables.append(_annotate_hidden_rows(model, table))
        if dashboard.has_permission(f"add_{model_name}"):
            add_urls[model_name] = dashboard.get_url(f"{model_name}_add")
    # The history has the paths of hidden pages.
    if dashboard.can_change:
        columns = [Column(_("When"), "time"), Column(_("Who"), is_minor=True), Column(_("What"))]
        entries = list_history(["dashboard", *model_names])
        tables.append(Table("history", _("History"), columns, entries, _("Nobody has changed anything yet.")))
    context = {
        "enabled": State.load().enabled,
        "add_urls": add_urls,
        "is_shared": dashboard.is_database_shared,
    }
    return Report("overrides", _("Pins and blocks"), tables, context)


def _annotate_hidden_rows(model: type[Any], table: Table) -> Table:
    """Say so if the table lacks overrides that this user may not see."""
    if model.objects.filter_local().count() == len(table.rows):
        return table
    note = _("Rows that someone else saved, and that match no recommendable page, are not listed.")
    return replace(table, help_text=f"{table.help_text} {note}", empty_text="")


def _build_pins_table(dashboard: DashboardContext, overrides: QuerySet[Any]) -> Table:
    def build_rows(pins: list[Pin]) -> Iterator[Row]:
        for pin, state in zip(pins, PinChecker(dashboard).iter_states(pins), strict=True):
            link = _build_edit_link(dashboard, pin, pin.target)
            status = PageLabel(state.text, url=dashboard.get_url("dashboard_pin", pin.pk))
            yield link, uri_to_iri(pin.pattern), pin.starts, pin.ends, status

    return Table(
        "pins",
        _("Pins"),
        [
            Column(_("Link to"), "link"),
            Column(_("On page or section")),
            Column(_("From"), "time", is_minor=True),
            Column(_("Until"), "time", is_minor=True),
            Column(_("Status"), "link"),
        ],
        overrides.order_by("-id"),
        empty_text=_("Nothing is pinned."),
        help_text=_("Links that come first in the list and are never damped."),
        build_rows=build_rows,
    )


def _build_blocks_table(dashboard: DashboardContext, overrides: QuerySet[Any]) -> Table:
    return Table(
        "blocks",
        _("Blocks"),
        [Column(_("Page or pattern"), "link"), Column(_("Matching pages"), "count")],
        overrides.order_by("pattern"),
        empty_text=_("Nothing is blocked."),
        help_text=_("Pages that are never recommended. Visits to them still count."),
        build_rows=lambda blocks: [_describe_pattern(dashboard, block) for block in blocks],
    )


def _build_types_table(dashboard: DashboardContext, overrides: QuerySet[Any]) -> Table:
    return Table(
        "types",
        _("Page types"),
        [Column(_("Page or pattern"), "link"), Column(_("Matching pages"), "count"), Column(_("Type"))],
        overrides.order_by("pattern"),
        empty_text=_("No page's type has been corrected."),
        help_text=_("Corrections to the types that the crawler detected."),
        build_rows=lambda overrides: [
            (*_describe_pattern(dashboard, override), override.get_page_type_display())
            for override in overrides
        ],
    )


def _describe_pattern(dashboard: DashboardContext, override: Block | TypeOverride) -> tuple[PageLabel, int]:
    page_count = len(list(dashboard.visible_paths.iter_page_ids(override.pattern)))
    return _build_edit_link(dashboard, override, override.pattern), page_count


def _build_edit_link(
    dashboard: DashboardContext, override: Block | Pin | TypeOverride, text: str
) -> PageLabel:
    model_name = override._meta.model_name
    can_edit = any(dashboard.has_permission(f"{action}_{model_name}") for action in ("change", "delete"))
    url = dashboard.get_url(f"{model_name}_change", override.pk) if can_edit else ""
    return PageLabel(uri_to_iri(text), url=url)
