"""Add finished visits to the daily totals, and delete totals older than WINDOW_DAYS."""

from collections.abc import Sequence

from django.db.models import Sum

from recommender import database
from recommender.analytics import conversions, experiments, orders, traffic
from recommender.analytics.totals import Totals
from recommender.capture.finished import FinishedVisit, has_two_pages
from recommender.capture.log import TRAIL
from recommender.conf import get_config
from recommender.models.analytics import (
    ALL_WEEKS,
    ConversionTotal,
    DayTotal,
    ExperimentTotal,
    ExperimentValueTotal,
    ListTotal,
    PageTotal,
    PositionTotal,
)
from recommender.models.pages import ImpressionCount, Page
from recommender.models.projects import get_project

LEARNED_REASONS = frozenset({"next", "together", "related", "earlier", "bought", "also_bought", TRAIL})


def aggregate_visits(visits: Sequence[FinishedVisit]) -> None:
    """Add `visits`, whose steps have their page ids, to every total, and store their orders."""
    browsed = [visit for visit in visits if visit.steps]
    all_totals = [*_count_links(browsed), *experiments.count_groups(browsed), traffic.count_traffic(browsed)]
    with database.atomic():
        conversions.store_conversions(visits)
        for totals in all_totals:
            totals.save()


def _count_links(visits: Sequence[FinishedVisit]) -> list[Totals]:
    days, positions, lists, pages = map(Totals, (DayTotal, PositionTotal, ListTotal, PageTotal))
    for visit in visits:
        project, day, linked_views, learned_views = get_project(visit.site), visit.day, 0, 0
        for step in visit.steps:
            if not step.shown:
                continue
            # A link in two lists is one impression, at its first position. Trails have the lowest priority.
            links = sorted(step.shown, key=lambda link: link[2] == TRAIL)
            unique_links = {link[0]: link for link in reversed(links)}
            linked_views += 1
            learned_views += any(reason in LEARNED_REASONS for _, _, reason in unique_links.values())
            click_count = len(step.clicked & unique_links.keys())
            pages.add((day // 7, step.page), (len(unique_links), click_count, 0, 0))
            for page, position, reason in unique_links.values():
                clicked = page in step.clicked
                positions.add((project, day, position, reason), (1, clicked))
                lists.add((project, day, step.get_list_label(page)), (1, clicked))
                pages.add((day // 7, page), (0, 0, 1, clicked))
        is_bounce = not has_two_pages([step.path for step in visit.steps])
        days.add((project, day), (is_bounce, len(visit.steps), linked_views, learned_views))
    pages, impressions = _resolve_page_totals(pages), Totals(ImpressionCount)
    for (week, page), (_, _, inbound_shown, _) in pages.rows.items():
        if week == ALL_WEEKS and inbound_shown:
            impressions.add((page,), (inbound_shown,))
    return [days, positions, lists, pages, impressions]


def _resolve_page_totals(pages: Totals) -> Totals:
    """Key the totals by canonical recommendable page, and add each to its ALL_WEEKS row too."""
    canonical_ids = Page.objects.resolve_recommendable_ids({page for _, page in pages.rows})
    resolved = Totals(PageTotal)
    for (week, page), counts in pages.rows.items():
        if page in canonical_ids:
            resolved.add((week, canonical_ids[page]), counts)
            resolved.add((ALL_WEEKS, canonical_ids[page]), counts)
    return resolved


def prune_totals() -> None:
    """Keep the newest WINDOW_DAYS days that have views, and the weeks that they touch."""
    traffic.prune_traffic()
    orders.prune_orders()
    days = DayTotal.objects.order_by("-day").values_list("day", flat=True).distinct()
    boundary_days = list(days[get_config().WINDOW_DAYS - 1 : get_config().WINDOW_DAYS + 1])
    if len(boundary_days) < 2:
        return
    with database.atomic():
        # Only the transaction that deletes these rows continues, so no week is subtracted twice.
        if not DayTotal.objects.filter(day__lt=boundary_days[0]).delete()[0]:
            return
        for model in PositionTotal, ListTotal, ConversionTotal, ExperimentTotal, ExperimentValueTotal:
            model.objects.filter(day__lt=boundary_days[0]).delete()
        expired = PageTotal.objects.filter(week__gt=ALL_WEEKS, week__lt=boundary_days[0] // 7)
        decrements = Totals(PageTotal)
        sums = (Sum(field) for field in ("shown", "clicked", "inbound_shown", "inbound_clicked"))
        for page, *counts in expired.values_list("page").annotate(*sums):
            decrements.add((ALL_WEEKS, page), [-int(count) for count in counts])
        decrements.save()
        expired.delete()
        PageTotal.objects.filter(week=ALL_WEEKS, shown=0, inbound_shown=0).delete()
