"""Try it: a simulated visit, held in the URL and served with each page's recorded lists."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

from django.utils.translation import gettext as _

from recommender.conf import get_config
from recommender.dashboard import formatting
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.feature_labels import build_feature_bars
from recommender.dashboard.page_lists import describe_empty_list
from recommender.dashboard.report import Report
from recommender.dashboard.search import search_pages
from recommender.dashboard.tables import Column, Row, Table
from recommender.explanation import explain
from recommender.ranking.damping import compute_damping_factors
from recommender.serving.links import Link
from recommender.serving.preview import PagePreview, format_tag, load_previews, replay_visit
from recommender.serving.query import RecommendationQuery

MAX_HISTORY_LENGTH = 20
MAX_CHOICES = 9
MAX_EXPLAINED_LINKS = 20
MIN_FEATURE_SHARE = 0.05


def build_report(dashboard: DashboardContext) -> Report:
    history, search_text = _parse_history(dashboard), dashboard.request.GET.get("q", "")
    page_ids = [preview.page_id for preview in history]

    def get_visit_url(*ids: int) -> str:
        return dashboard.get_url("dashboard_try", visit="-".join(map(str, ids[-MAX_HISTORY_LENGTH:])))

    pages = dashboard.get_recommendable_pages().exclude(id__in=page_ids[-1:])
    matches = search_pages(pages.filter(site=history[0].site) if history else pages, search_text)
    choice_ids = list(matches.values_list("id", flat=True)[:MAX_CHOICES])
    labels = dashboard.get_labels({*page_ids, *choice_ids})
    context: dict[str, Any] = {
        "history": [
            (labels[page_id], get_visit_url(*page_ids[:length])) for length, page_id in enumerate(page_ids, 1)
        ],
        "visit_parameter": "-".join(map(str, page_ids)),
        "choices": [
            (labels[page_id], get_visit_url(*page_ids, page_id))
            for page_id in choice_ids
            if labels[page_id].url
        ],
        "search_text": search_text,
    }
    if not history:
        return Report("preview", _("Try it"), [], context)

    *earlier_lists, lists = replay_visit(history)
    context["rendered_at"] = formatting.get_datetime(history[-1].rendered_at)
    context["lists"] = [
        (
            format_tag(query),
            describe_empty_list(query),
            [
                _describe_link(history, query, link, is_explained=index < MAX_EXPLAINED_LINKS)
                | {"url": get_visit_url(*page_ids, link.page)}
                for index, link in enumerate(links)
            ],
        )
        for query, links in zip(history[-1].queries, lists, strict=True)
    ]
    damped = Table(
        "damped",
        _("Held back by damping"),
        [Column(_("Page"), "page"), Column(_("Score before"), "score"), Column(_("Damping"), "decimal")],
        _list_damped_links(history, earlier_lists, lists),
        help_text=_("These would be in the list, had they not been shown on the pages before."),
    )
    return Report("preview", _("Try it"), [damped], context)


def _parse_history(dashboard: DashboardContext) -> list[PagePreview]:
    parts = dashboard.request.GET.get("visit", "").split("-")[-MAX_HISTORY_LENGTH:]
    page_ids = [int(part) for part in parts if part.isdecimal() and len(part) < 10]
    canonical_ids = dashboard.get_pages().resolve_recommendable_ids(page_ids)
    previews = load_previews(list(canonical_ids.values()))
    history = [previews[canonical_ids[page_id]] for page_id in page_ids if page_id in canonical_ids]
    # A reload is not a step, and a visit stays on one site.
    return [
        preview for preview, _repeats in groupby(each for each in history if each.site == history[0].site)
    ]


def _describe_link(
    history: Sequence[PagePreview], query: RecommendationQuery, link: Link, is_explained: bool
) -> dict[str, Any]:
    shares = {}
    if is_explained and query.strategy == "next" and link.kind not in ("pinned", "trail"):
        shares = explain([preview.path for preview in history], link.url, history[0].site).shares
    return {
        "link": link,
        "score": formatting.format_score(link.score),
        "damping": formatting.format_decimal(link.damping),
        "features": build_feature_bars(shares, MIN_FEATURE_SHARE),
    }


def _list_damped_links(
    history: Sequence[PagePreview], earlier_lists: Sequence[list[list[Link]]], lists: list[list[Link]]
) -> list[Row]:
    shown_ids = [
        {link.page for link in preview.iter_damping_links(page_lists)}
        for preview, page_lists in zip(history[:-1], earlier_lists, strict=True)
    ]
    factors = compute_damping_factors(shown_ids[::-1], get_config().DAMPING_PAGES)
    current_ids = {link.page for link in chain(*lists)}
    undamped = history[-1].get_links(earlier_paths=[preview.path for preview in history[:-1]])
    return [
        (link.page, link.score, factors[link.page])
        for link in chain(*undamped)
        if link.page in factors and link.page not in current_ids
    ]
