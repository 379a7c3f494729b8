"""POST actions. Each returns the URL to redirect to."""

from django.contrib import messages
from django.core.exceptions import BadRequest, ValidationError
from django.shortcuts import get_object_or_404
from django.utils.encoding import uri_to_iri
from django.utils.translation import gettext as _

from recommender.catalogue.pages import update_pages
from recommender.catalogue.status import explain_exclusion
from recommender.dashboard.addresses import parse_address
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.forms import crawl_entered_address
from recommender.models.pages import Page
from recommender.models.state import State
from recommender.pipeline.manual_runs import request_run
lazy from recommender.catalogue.crawler import on_demand


def start_mining(dashboard: DashboardContext) -> str:
    dashboard.log_change(_("Asked for a run."))
    messages.success(
        dashboard.request, _("A crawl and a run were requested. If nothing has changed, no run is added.")
    )
    request_run()
    return dashboard.get_url("dashboard_changelist")


def set_enabled(dashboard: DashboardContext) -> str:
    # The form posts the target state, so a repeated POST is idempotent.
    if (enabled := {"yes": True, "no": False}.get(dashboard.request.POST.get("enabled", ""))) is None:
        raise BadRequest("enabled must be yes or no.")
    if enabled != State.load().enabled:
        State.invalidate_caches(enabled=enabled)
        _confirm_change(
            dashboard, _("Switched recommendations on.") if enabled else _("Switched recommendations off.")
        )
    return dashboard.get_url("dashboard_steering")


def crawl_address(dashboard: DashboardContext) -> str:
    try:
        page = crawl_entered_address(parse_address(dashboard.request.POST.get("address", "")))
    except ValidationError as error:
        messages.error(dashboard.request, " ".join(error.messages))
        return dashboard.get_url("dashboard_pages")
    return _confirm_crawl(dashboard, page)


def recrawl_page(dashboard: DashboardContext, page_id: int) -> str:
    on_demand.crawl_page(page := get_object_or_404(dashboard.get_pages(), id=page_id))
    return _confirm_crawl(dashboard, page)


def allow_page(dashboard: DashboardContext, page_id: int) -> str:
    page = get_object_or_404(dashboard.get_pages(), id=page_id)
    if on_demand.allow_page(page):
        _confirm_change(dashboard, _("Allowed %(path)s") % {"path": _format_path(page)})
    elif reason := explain_exclusion(page):
        messages.warning(dashboard.request, _("This page cannot be allowed. %(reason)s") % {"reason": reason})
    return dashboard.get_url("dashboard_page", page_id)


def disallow_page(dashboard: DashboardContext, page_id: int) -> str:
    page = get_object_or_404(dashboard.get_pages(), id=page_id)
    if page.allowed:
        update_pages(Page.objects.filter(id=page_id), allowed=False)
        _confirm_change(dashboard, _("Stopped allowing %(path)s") % {"path": _format_path(page)})
    return dashboard.get_url("dashboard_page", page_id)


def _confirm_crawl(dashboard: DashboardContext, page: Page) -> str:
    _confirm_change(dashboard, _("Crawled %(path)s") % {"path": _format_path(page)})
    return dashboard.get_url("dashboard_page", page.id)


def _confirm_change(dashboard: DashboardContext, description: str) -> None:
    dashboard.log_change(description)
    messages.success(dashboard.request, description)


def _format_path(page: Page) -> str:
    return uri_to_iri(page.site + page.path)
