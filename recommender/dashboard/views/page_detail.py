"""One page: its status, its lists, where its visitors came from and went, and its rules."""

from typing import Any, NamedTuple

from django.http import Http404
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from recommender.catalogue.secret_paths import is_masked
from recommender.catalogue.status import can_allow
from recommender.dashboard import flow, page_lists
from recommender.dashboard.context import DashboardContext, PageLabel
from recommender.dashboard.formatting import compute_ratio, format_count, format_percent, get_datetime
from recommender.dashboard.override_changes import query_visible_overrides
from recommender.dashboard.page_status import PageStatus, StatusDescriber
from recommender.dashboard.report import Report
from recommender.dashboard.tables import Column, Row, Table
from recommender.models.overrides import Block, TypeOverride
from recommender.models.pages import RECOMMENDABLE_STATUSES, CrawlState, Page, Status
from recommender.pipeline import results
from recommender.url_normalization import is_recordable

MAX_DIAGRAM_PAGES = 6
MAX_TRANSITIVE_PAGES = 3


class Neighbours(NamedTuple):
    """What came directly before a page's views, or after them. The counts add up to its page views."""

    pages: list[tuple[PageLabel, int]]
    # Entrances or exits, and all hidden pages together.
    others: list[tuple[PageLabel, int]]


def build_report(dashboard: DashboardContext, page_id: int) -> Report:
    page = get_object_or_404(dashboard.get_visible_pages(), id=page_id)
    if not dashboard.can_see_path(page.path):
        raise Http404
    labels = dashboard.get_labels({page_id, page.merged_into or page_id})
    status = StatusDescriber(dashboard).describe_page(page)
    context = page_lists.describe_lists(dashboard, page) | {
        "page": page,
        "label": labels[page_id],
        "public_url": _get_public_url(page),
        "canonical_label": page.merged_into and labels[page.merged_into],
        "status": status,
        "crawled_at": get_datetime(page.crawled_at),
        "actions": _get_action_urls(dashboard, page, status),
        "is_recommendable": page.status in RECOMMENDABLE_STATUSES,
        "tiles": _build_traffic_tiles(page) + page_lists.build_click_tiles(page),
    }
    if not context["is_recommendable"]:
        return Report("page_detail", labels[page_id].title, [], context)

    steps = results.load_steps([page_id]).get(page_id, results.Steps({}, {}))
    before = _group_steps(dashboard, page, steps.incoming, _("(entrances)"), page.entrances)
    after = _group_steps(dashboard, page, steps.outgoing, _("(exits)"), page.exits)
    inbound = page_lists.find_inbound_links(dashboard, page)
    tables = [
        Table(
            "inbound",
            _("Recommended on"),
            [Column(_("Page"), "page"), Column(_("Position"), "count")],
            inbound.rows,
            empty_text=_("No page offers it to a visitor who has just arrived."),
            help_text=inbound.caveat,
            page_size=5,
        ),
        _build_steps_table("before", _("Previous page"), before),
        _build_steps_table("after", _("Next page"), after),
        _build_rules_table(dashboard, page_id),
    ]
    context["flow"] = _build_diagram(labels[page_id], before, after)
    return Report("page_detail", labels[page_id].title, tables, context)


def _get_action_urls(dashboard: DashboardContext, page: Page, status: PageStatus) -> dict[str, str]:
    """Return the URL of each action that this user can take on `page`."""
    urls = {}
    if dashboard.can_change:
        if is_recordable(page.path) and not is_masked(page.path):
            urls["recrawl"] = dashboard.get_url("dashboard_recrawl", page.id)
        if page.allowed:
            urls["disallow"] = dashboard.get_url("dashboard_disallow", page.id)
        elif can_allow(page):
            urls["allow"] = dashboard.get_url("dashboard_allow", page.id)
    if page.status not in RECOMMENDABLE_STATUSES:
        return urls
    urls["preview"] = dashboard.get_url("dashboard_try", visit=page.id)
    if status.block:
        blocks = query_visible_overrides(dashboard, Block)
        if dashboard.has_permission("change_block") and blocks.contains(status.block):
            urls["edit_block"] = dashboard.get_url("block_change", status.block.pk)
    else:
        for model_name, field in ("pin", "target"), ("block", "pattern"):
            if dashboard.has_permission(f"add_{model_name}"):
                urls[model_name] = dashboard.get_url(f"{model_name}_add", **{field: page.path})
    if type_override := TypeOverride.objects.filter_local().filter(pattern=page.path).order_by("id").last():
        if dashboard.has_permission("change_typeoverride"):
            urls["type"] = dashboard.get_url("typeoverride_change", type_override.pk)
    elif dashboard.has_permission("add_typeoverride"):
        urls["type"] = dashboard.get_url("typeoverride_add", pattern=page.path)
    return urls


def _get_public_url(page: Page) -> str:
    """Link only to a page that has been public: opening an unsubscribe link would act on it."""
    if not (page.was_public or page.status == Status.PUBLIC):
        return ""
    origin = (
        CrawlState.objects.filter(site=page.site).values_list("origin", flat=True).first()
        if page.site
        else ""
    )
    return "" if origin is None else origin + page.path


def _build_traffic_tiles(page: Page) -> list[page_lists.Tile]:
    def build_share_tile(label: str, count: int) -> page_lists.Tile:
        share = format_percent(compute_ratio(count, page.page_views))
        return label, format_count(count), _("%(share)s of its page views") % {"share": share}

    return [
        (_("Visits"), format_count(page.visits), _("of two or more pages")),
        (_("Page views"), format_count(page.page_views), _("in those visits")),
        build_share_tile(_("Entrances"), page.entrances),
        build_share_tile(_("Exits"), page.exits),
    ]


def _group_steps(
    dashboard: DashboardContext, page: Page, steps: dict[int, int], boundary_title: str, boundary_count: int
) -> Neighbours:
    labels = dashboard.get_labels(steps)
    pages = [(labels[page_id], count) for page_id, count in steps.items() if labels[page_id].url]
    # The run stores only steps between recommendable pages, so the remainder is the hidden pages'.
    hidden_count = (
        max(page.page_views, sum(steps.values())) - boundary_count - sum(count for _label, count in pages)
    )
    others = [(PageLabel(boundary_title), boundary_count), (PageLabel(_("(hidden pages)")), hidden_count)]
    return Neighbours(pages, [row for row in others if row[1] > 0])


def _build_steps_table(key: str, title: str, neighbours: Neighbours) -> Table:
    rows = sorted(neighbours.pages + neighbours.others, key=lambda row: -row[1])
    total = sum(count for _label, count in rows)
    columns = [Column(_("Page"), "page"), Column(_("Page views"), "count"), Column(_("Share"), "bar")]
    return Table(key, title, columns, [(label, count, count / total) for label, count in rows])


def _build_diagram(label: PageLabel, before: Neighbours, after: Neighbours) -> dict[str, Any] | None:
    (sources, incoming), (targets, outgoing) = _build_diagram_column(before), _build_diagram_column(after)
    if not (sources or targets):
        return None
    return flow.build_diagram(
        [sources, [flow.Node(label, current=True)], targets],
        [
            {(row, 0): weight for row, weight in enumerate(incoming)},
            {(0, row): weight for row, weight in enumerate(outgoing)},
        ],
    )


def _build_diagram_column(neighbours: Neighbours) -> tuple[list[flow.Node], list[int]]:
    rows = neighbours.pages[:MAX_DIAGRAM_PAGES]
    if remainder := neighbours.pages[MAX_DIAGRAM_PAGES:]:
        title = ngettext("%(pages)s other page", "%(pages)s other pages", len(remainder))
        rows.append(
            (PageLabel(title % {"pages": format_count(len(remainder))}), sum(row[1] for row in remainder))
        )
    rows += neighbours.others
    weights = [count for _label, count in rows]
    nodes = [
        flow.Node(label, f"{format_percent(count / sum(weights))} · {format_count(count)}")
        for label, count in rows
    ]
    return nodes, weights


def _build_rules_table(dashboard: DashboardContext, page_id: int) -> Table:
    max_count = None if "csv" in dashboard.request.GET else MAX_TRANSITIVE_PAGES

    def build_rows(rules: list[Any]) -> list[Row]:
        targets = [rule.target for rule in rules if rule.indirect]
        transitive = results.find_transitive_pages(page_id, targets) if targets else {}
        transitive_ids = [[each.page for each in transitive.get(rule.target, [])] for rule in rules]
        return [
            (rule.target, rule.direct, rule.indirect, rule.complex, len(ids), ids[:max_count])
            for rule, ids in zip(rules, transitive_ids, strict=True)
        ]

    return Table(
        "rules",
        _("Rules from this page"),
        [
            Column(_("Target"), "page"),
            Column(_("Direct"), "share"),
            Column(_("Indirect"), "share"),
            Column(_("Complex"), "bar"),
            Column(_("Transitive pages"), "count", is_minor=True),
            Column(_("Strongest of them"), "pages", is_minor=True),
        ],
        results.load_rules([page_id]).get(page_id, []),
        empty_text=_("This page has no rules yet."),
        help_text=_(
            "Direct is the share of this page's visits that also hold the target. Indirect runs through "
            "transitive pages, which go with both. Complex mixes the two."
        ),
        build_rows=build_rows,
    )
