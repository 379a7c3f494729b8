"""Findings about what pages really show: whether any has a list, and whether those lists have links."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from recommender.health.findings import Figures, Finding
from recommender.models.overrides import Block
from recommender.models.pages import RECOMMENDABLE_STATUSES, Page
from recommender.models.rendered_lists import RenderedLists
from recommender.models.state import State
from recommender.path_patterns import matches_pattern
from recommender.serving.preview import depends_on_visitor, load_previews

MAX_CHECKED_PAGES = 20


def check_lists(figures: Figures) -> Iterator[Finding]:
    with_lists = RenderedLists.objects.exclude(queries="")
    figures["pages_with_lists"] = page_count = with_lists.values("page").distinct().count()
    if not page_count:
        # With no rendered page, other findings say what is missing.
        if RenderedLists.objects.exists():
            fix = _(
                "Add `{% load recommender %}{% recommendations %}` to a template, and open one of its pages."
            )
            yield Finding("lists", "warning", _("No page shows a recommendation list."), fix)
        return
    state = State.load()
    if not (state.enabled and state.generation and figures.get("pages", 0) > 1) or _has_links():
        yield Finding("lists", "ok", _("Pages that show a list: {n:,}.").format(n=page_count))
    else:
        yield _explain_empty_lists()


def _has_links() -> bool:
    pages = Page.objects.filter(rendered_lists__queries__gt="").order_by("-visits", "id")
    previews = load_previews(list(pages.values_list("id", flat=True)[:MAX_CHECKED_PAGES]))
    results = [
        bool(links)
        for preview in previews.values()
        for query, links in zip(preview.queries, preview.default_links, strict=True)
        # These lists are empty until there are visits.
        if not (depends_on_visitor(query) or query.is_trail or query.strategy == "trending")
    ]
    return any(results) or not results


def _explain_empty_lists() -> Finding:
    pages = Page.objects.filter(status__in=RECOMMENDABLE_STATUSES, navigation=False).order_by("-visits", "id")
    paths = list(pages.values_list("path", flat=True)[:100])
    blocked_paths = {
        pattern: {path for path in paths if matches_pattern(pattern, path)}
        for pattern in Block.objects.filter_local().values_list("pattern", flat=True)
    }
    message = _("The lists on the most visited pages have no links.")
    if 2 * len(set().union(*blocked_paths.values())) > len(paths):
        widest_pattern = max(blocked_paths, key=lambda pattern: len(blocked_paths[pattern]))
        cause = _("The widest block is `{pattern}`.").format(pattern=widest_pattern)
        fix = _("Delete or narrow it, under Pins and blocks in the dashboard.")
        return Finding("lists", "error", f"{message} {cause}", fix)
    fix = _(
        "Check the tag's arguments, such as `within`, and `LINK_FILTER`. The dashboard shows each "
        "page's lists."
    )
    return Finding("lists", "error", message, fix)


def check_switch(figures: Figures) -> Iterator[Finding]:
    if not State.load().enabled:
        fix = _("Switch them on in the dashboard.")
        yield Finding("switch", "warning", _("Recommendations are switched off."), fix)
