"""The page editor's side panel: what the page recommends, where it is recommended, and its clicks."""

import logging
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from wagtail.admin.ui.side_panels import BaseSidePanel

from recommender.dashboard import page_lists
from recommender.dashboard.page_status import PageStatus, StatusDescriber
from recommender.health.installation import check_tables
from recommender.integrations.wagtail.context import WagtailContext
from recommender.integrations.wagtail.forms import get_page_address
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page

MAX_INBOUND_PAGES = 10
logger = logging.getLogger("recommender")


class RecommenderSidePanel(BaseSidePanel):  # type: ignore[misc]
    class SidePanelToggle(BaseSidePanel.SidePanelToggle):  # type: ignore[misc]
        aria_label = gettext_lazy("Toggle recommendations")
        icon_name = "link"

    name = "recommender"
    title = gettext_lazy("Recommendations")
    template_name = "recommender/admin/wagtail_panel.html"
    order = 500

    class Media:
        css = {"all": ["recommender/admin.css", "recommender/wagtail.css"]}

    def get_context_data(self, parent_context: Any) -> dict[str, Any]:
        try:
            # A query on a missing table would abort the editor's transaction.
            if (tables := check_tables()).level == "ok":
                return self._describe_page(WagtailContext(self.request))
            explanation = tables.message
        except Exception:
            logger.exception("The page editor's side panel failed.")
            explanation = _("Its status could not be read.")
        return {"status": PageStatus(False, "", explanation)}

    def _describe_page(self, dashboard: WagtailContext) -> dict[str, Any]:
        if not (address := self.object.live and get_page_address(self.object)):
            return {"status": PageStatus(False, "", _("It is not published."))}
        page = Page.objects.filter(site=address.site, path=address.path).first()
        status = page and StatusDescriber(dashboard).describe_page(page)
        buttons = [
            (label, dashboard.get_url(f"{model_name}_add", **{field: self.object.pk}))
            for label, model_name, field in (
                (_("Pin"), "pin", "target_choice"),
                (_("Block"), "block", "pattern_choice"),
            )
            if dashboard.has_permission(f"add_{model_name}") and not (status and status.block)
        ]
        if page is None:
            if dashboard.can_change:
                buttons.append((_("Crawl it"), dashboard.get_url("dashboard_pages", q=self.object.full_url)))
            return {
                "status": PageStatus(False, "", _("The crawler has not found it yet.")),
                "buttons": buttons,
            }
        if report_url := dashboard.get_labels([page.id])[page.id].url:
            buttons.append((_("Full report"), report_url))
        context = {"status": status, "buttons": buttons}
        if page.status not in RECOMMENDABLE_STATUSES:
            return context
        inbound = page_lists.find_inbound_links(dashboard, page)
        inbound_ids = [page_id for page_id, _position in inbound.rows]
        return (
            context
            | page_lists.describe_lists(dashboard, page)
            | {
                "tiles": page_lists.build_click_tiles(page),
                "inbound_labels": dashboard.get_labels(inbound_ids[:MAX_INBOUND_PAGES]).values(),
                "other_inbound_count": len(inbound_ids[MAX_INBOUND_PAGES:]),
                "inbound_caveat": inbound.caveat,
            }
        )


def create_side_panel(page: Any, request: Any) -> RecommenderSidePanel | None:
    return RecommenderSidePanel(page, request) if WagtailContext(request).can_view else None
