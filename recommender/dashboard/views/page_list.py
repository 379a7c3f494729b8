"""The catalogue, searched by title or address."""

from collections.abc import Iterator

from django.db.models import Count
from django.utils.translation import gettext as _

from recommender.dashboard import formatting
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.page_status import StatusDescriber
from recommender.dashboard.report import Report
from recommender.dashboard.search import parse_search_path, search_pages
from recommender.dashboard.tables import Column, Row, Table
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page, PageType, Status


def build_report(dashboard: DashboardContext) -> Report:
    text, status, page_type = (
        dashboard.request.GET.get(name, "").strip() for name in ("q", "status", "type")
    )
    pages = dashboard.get_visible_pages()
    if status in Status.values:
        pages = pages.filter(status=status)
    if page_type in PageType.values:
        pages = pages.filter(page_type=page_type, status__in=RECOMMENDABLE_STATUSES)

    def build_rows(page_rows: list[Page]) -> Iterator[Row]:
        describer = StatusDescriber(dashboard)
        for page in page_rows:
            if dashboard.can_see_path(page.path):
                type_label = page.get_page_type_display() if page.status in RECOMMENDABLE_STATUSES else None
                crawl_time = formatting.get_datetime(page.crawled_at)
                yield page.id, describer.describe_page(page).label, page.visits, type_label, crawl_time

    is_filtered = bool(text or status or page_type)
    default_title = _("All pages") if dashboard.can_change else _("Recommendable pages")
    table = Table(
        "pages",
        _("Matching pages") if is_filtered else default_title,
        [
            Column(_("Page"), "page"),
            Column(_("Status")),
            Column(_("Visits"), "count"),
            Column(_("Type"), is_minor=True),
            Column(_("Last crawled"), "time", is_minor=True),
        ],
        search_pages(pages, text).defer("description", "image"),
        empty_text=_("No page matches.") if is_filtered else _("No page is known yet."),
        page_size=25,
        build_rows=build_rows,
    )
    page_counts = dict(dashboard.get_pages().values_list("status").annotate(Count("id")))
    path = parse_search_path(text) if dashboard.can_change else None
    context = {
        "search_text": text,
        "statuses": [
            (value, f"{label} ({formatting.format_count(page_counts[value])})", value == status)
            for value, label in Status.choices
            if value in page_counts and (dashboard.can_change or value in RECOMMENDABLE_STATUSES)
        ],
        "types": [(value, label, value == page_type) for value, label in PageType.choices],
        "has_masked_pages": not dashboard.can_change
        and bool(page_counts.keys() - set(RECOMMENDABLE_STATUSES)),
        "is_new_address": path and not dashboard.get_pages(path=path).exists(),
    }
    return Report("page_list", _("Pages"), [table], context)
