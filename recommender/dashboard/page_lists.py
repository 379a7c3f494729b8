"""A page's recommendation lists and clicks, and the other pages' lists that include it."""

from itertools import chain, islice
from typing import Any, NamedTuple

from django.db.models import Q, Sum
from django.utils.translation import gettext as _

from recommender.dashboard.context import DashboardContext
from recommender.dashboard.formatting import compute_ratio, format_count, format_percent, get_datetime
from recommender.models.analytics import ALL_WEEKS, PageTotal
from recommender.models.pages import Page
from recommender.models.rendered_lists import RenderedLists
from recommender.models.state import State
from recommender.pipeline import results
from recommender.serving.preview import depends_on_visitor, format_tag, load_previews
from recommender.serving.query import RecommendationQuery

MAX_CHECKED_PAGES = 200

type Tile = tuple[str, str, str]
"""(label, value, note)"""


class InboundLinks(NamedTuple):
    # (page id, position from 1)
    rows: list[tuple[int, int]]
    # Empty if every page was checked.
    caveat: str


def describe_lists(dashboard: DashboardContext, page: Page) -> dict[str, Any]:
    """Return the template variables for parts/lists.html: each tag on `page`, with its default list."""
    preview = load_previews([page.id])[page.id]
    lists = preview.default_links
    labels = dashboard.get_labels({link.page for links in lists for link in links})
    return {
        "rendered_at": get_datetime(preview.rendered_at),
        "lists": [
            (
                format_tag(query),
                describe_empty_list(query),
                [(labels[link.page], link.reason) for link in links],
            )
            for query, links in zip(preview.queries, lists, strict=True)
        ],
    }


def describe_empty_list(query: RecommendationQuery) -> str:
    if not State.load().enabled:
        return _("Recommendations are switched off.")
    return _("This list depends on the visitor.") if depends_on_visitor(query) else _("This list is empty.")


def find_inbound_links(dashboard: DashboardContext, page: Page) -> InboundLinks:
    """Find the default lists that include `page`. A large site is sampled, related pages first."""
    # A subquery, because a page may have both rendered and fetched lists.
    with_lists = RenderedLists.objects.exclude(queries="").values("page")
    sources = dashboard.get_visible_pages().filter(site=page.site, id__in=with_lists).exclude(id=page.id)
    source_ids = sources.order_by("-visits", "id").values_list("id", flat=True)
    candidate_ids = list(source_ids[: MAX_CHECKED_PAGES + 1])
    caveat = ""
    if len(candidate_ids) > MAX_CHECKED_PAGES:
        related_ids = source_ids.filter(id__in=_list_related_ids(page))
        candidate_ids = list(dict.fromkeys([*related_ids, *candidate_ids]))[:MAX_CHECKED_PAGES]
        caveat = _("Only the %(count)s most related or most visited pages were checked.") % {
            "count": MAX_CHECKED_PAGES
        }
    previews = load_previews(candidate_ids)
    positions = ((page_id, previews[page_id].find_position(page.id)) for page_id in candidate_ids)
    return InboundLinks([row for row in positions if row[1]], caveat)


def build_click_tiles(page: Page) -> list[Tile]:
    page_ids = Page.objects.filter(Q(id=page.id) | Q(merged_into=page.id)).values("id")
    sums = (Sum(field, default=0) for field in ("clicked", "shown", "inbound_clicked", "inbound_shown"))
    counts = list(PageTotal.objects.filter(week=ALL_WEEKS, page__in=page_ids).aggregate(*sums).values())
    return [
        _build_click_tile(_("Clicks on its links"), *counts[:2]),
        _build_click_tile(_("Clicks on links to it"), *counts[2:]),
    ]


def _build_click_tile(label: str, click_count: int, impression_count: int) -> Tile:
    values = {
        "rate": format_percent(compute_ratio(click_count, impression_count)),
        "count": format_count(impression_count),
    }
    note = _("%(rate)s of %(count)s impressions") % values if impression_count else _("no impressions yet")
    return label, format_count(click_count), note


def _list_related_ids(page: Page) -> list[int]:
    steps = results.load_steps([page.id]).get(page.id)
    groups = (
        steps.incoming if steps else (),
        (rule.target for rule in results.load_rules([page.id]).get(page.id, [])),
        (link.page for links in load_previews([page.id])[page.id].default_links for link in links),
    )
    return list(chain.from_iterable(islice(group, MAX_CHECKED_PAGES // 2) for group in groups))
