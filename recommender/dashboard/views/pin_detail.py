"""One pin: each page that it matches, and whether it appears there."""

from collections.abc import Iterator

from django.core.exceptions import PermissionDenied
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _

from recommender.dashboard.context import DashboardContext
from recommender.dashboard.override_changes import query_visible_overrides
from recommender.dashboard.pin_states import PinChecker
from recommender.dashboard.report import Report
from recommender.dashboard.tables import Column, Row, Table
from recommender.models.overrides import Pin


def build_report(dashboard: DashboardContext, pin_id: int) -> Report:
    if not dashboard.can_view_model("pin"):
        raise PermissionDenied
    pin = get_object_or_404(query_visible_overrides(dashboard, Pin), id=pin_id)
    checker = PinChecker(dashboard)

    def build_rows(page_ids: list[int]) -> Iterator[Row]:
        return ((placement.page_id, placement.text) for placement in checker.iter_placements(pin, page_ids))

    table = Table(
        "placements",
        _("Pages that it matches"),
        [Column(_("Page"), "page"), Column(_("Status"))],
        list(checker.iter_page_ids(pin)),
        help_text=_(
            "For a visitor who arrives on the page. Nobody is offered a page that they have just read."
        ),
        page_size=25,
        build_rows=build_rows,
    )
    target_ids = [page.id for page in checker.find_targets(pin)]
    context = {
        "state": checker.get_state(pin),
        "targets": dashboard.get_labels(target_ids).values(),
        "edit_url": dashboard.has_permission("change_pin") and dashboard.get_url("pin_change", pin.pk),
    }
    return Report("pin_detail", str(pin), [] if checker.explain_inactivity(pin) else [table], context)
