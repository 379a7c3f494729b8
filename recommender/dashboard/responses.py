"""Turns a report into a page or a CSV file, and an action into a redirect."""

from importlib import import_module
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse, HttpResponseRedirect, JsonResponse
from django.template.response import TemplateResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext_lazy as _

from recommender.dashboard import actions, runs
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.report import Report
from recommender.exporting.spreadsheet import iter_csv_chunks
from recommender.health.installation import check_tables

TABS = {
    "changelist": _("Overview"),
    "proof": _("Performance"),
    "pages": _("Pages"),
    "trails": _("Journeys"),
    "audit": _("Link audit"),
    "try": _("Try it"),
    "steering": _("Pins and blocks"),
    "diagnostics": _("Diagnostics"),
}


def build_template_context(dashboard: DashboardContext, report: Report, tab: str) -> dict[str, Any]:
    urls = {
        name: dashboard.get_url(f"dashboard_{name}")
        for name in (*TABS, "mine", "switch", "crawl", "progress")
    }
    tabs = [{"label": label, "url": urls[name], "current": name == tab} for name, label in TABS.items()]
    return report.context | {
        "title": report.title,
        "subtitle": None,
        "report_template": f"recommender/admin/{report.template}.html",
        "tables": {table.key: table.build_page(dashboard) for table in report.tables},
        "urls": urls,
        "tabs": tabs,
        "parent_tab": next(
            (each for each in tabs if each["current"] and each["label"] != report.title), None
        ),
        "can_change": dashboard.can_change,
    }


def serve_report(
    dashboard: DashboardContext, module_name: str, tab: str, **url_arguments: int
) -> HttpResponse:
    request = dashboard.request
    if tab != "changelist" and check_tables().level != "ok":
        # The overview reports the missing tables.
        return HttpResponseRedirect(dashboard.get_url("dashboard_changelist"))
    report = import_module(f"recommender.dashboard.views.{module_name}").build_report(
        dashboard, **url_arguments
    )
    if "csv" in request.GET:
        return _build_csv_response(dashboard, report, request.GET["csv"])
    context = dashboard.get_base_context() | build_template_context(dashboard, report, tab)
    return TemplateResponse(request, dashboard.base_template, context)


def run_action(dashboard: DashboardContext, function_name: str, **url_arguments: int) -> HttpResponse:
    if not dashboard.can_change:
        raise PermissionDenied
    return HttpResponseRedirect(getattr(actions, function_name)(dashboard, **url_arguments))


def serve_progress(dashboard: DashboardContext) -> HttpResponse:
    return JsonResponse({"running": runs.get_progress()})


def _build_csv_response(dashboard: DashboardContext, report: Report, key: str) -> HttpResponse:
    table = next((table for table in report.tables if table.key == key), None)
    if table is None:
        raise Http404
    rows = table.iter_csv_rows(dashboard)
    # Excel needs the byte order mark to detect UTF-8.
    response = HttpResponse(["\ufeff", *iter_csv_chunks(next(rows), rows)], "text/csv; charset=utf-8")
    response["Content-Disposition"] = str(content_disposition_header(True, f"recommender-{key}.csv"))
    return response
