"""What both admins do around a change to a block, a pin or a page type."""

from collections.abc import Iterator
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.utils.encoding import uri_to_iri
from django.utils.html import format_html
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from recommender.catalogue.page_types import apply_type_overrides
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.formatting import format_count
from recommender.dashboard.pin_states import PinChecker
from recommender.models.overrides import Block, Override, Pin, TypeOverride
from recommender.models.pages import PageType
from recommender.models.state import State
from recommender.url_normalization import strip_language_prefix


def query_visible_overrides(dashboard: DashboardContext, model: type[Any]) -> QuerySet[Any]:
    """Select this project's overrides. Without `change_dashboard`, omit those that may reveal a hidden path.

    The catalogue purges secret paths, so text that matches no page may be secret too, except from its author.
    """
    overrides: QuerySet[Any] = model.objects.filter_local()
    if dashboard.can_change:
        return overrides
    columns = ("pattern", "target") if model is Pin else ("pattern",)
    rows = overrides.exclude(author=str(dashboard.request.user.pk)).values_list("pk", *columns)
    matching = dashboard.visible_paths.filter_matching({pattern for row in rows for pattern in row[1:]})
    return overrides.exclude(pk__in=[pk for pk, *patterns in rows if not matching.issuperset(patterns)])


def apply_overrides(model: type[Override]) -> None:
    """Make a saved or deleted override of `model` take effect in every process."""
    if model is TypeOverride:
        apply_type_overrides()
    else:
        State.invalidate_caches()


def report_effect(dashboard: DashboardContext, override: Block | Pin | TypeOverride) -> None:
    """Warn the editor where the saved `override` does less than they may expect."""
    for warning in _iter_warnings(dashboard, override):
        messages.warning(dashboard.request, warning)


def _iter_warnings(dashboard: DashboardContext, override: Block | Pin | TypeOverride) -> Iterator[str]:
    pattern = override.pattern
    if isinstance(override, Pin):
        state = PinChecker(dashboard).get_state(override)
        if not state.shown_count:
            url = dashboard.can_view and dashboard.get_url("dashboard_pin", override.pk)
            yield _append_link(
                _("This pin does not appear now. %(state)s") % {"state": state.text}, url, _("Details")
            )
    elif not any(dashboard.visible_paths.iter_page_ids(pattern)):
        yield _("No known page matches %(pattern)s yet.") % {"pattern": uri_to_iri(pattern)}
    if isinstance(override, Block) and "*" not in pattern:
        for message, wider_pattern, label in _iter_wider_blocks(dashboard, pattern):
            if not Block.objects.filter_local().filter(pattern=wider_pattern).exists():
                url = dashboard.has_permission("add_block") and dashboard.get_url(
                    "block_add", pattern=wider_pattern
                )
                yield _append_link(message, url, label)


def _iter_wider_blocks(dashboard: DashboardContext, path: str) -> Iterator[tuple[str, str, str]]:
    """Yield a message, a pattern and a link's label for the translations of `path`, and for its section."""
    other_pages = dashboard.get_recommendable_pages().exclude(path=path)
    unprefixed_path = strip_language_prefix(path)
    if unprefixed_path == "/":
        return
    if unprefixed_path != path and other_pages.filter(path__endswith=unprefixed_path).exists():
        message = _("This blocks the page in one language. To block it in all, use %(pattern)s.")
        pattern = f"*{unprefixed_path}"
        yield message % {"pattern": uri_to_iri(pattern)}, pattern, _("Block every language")
    prefix = path.removesuffix("/") + "/"
    # Form and navigation pages are not offered anyway.
    descendants = other_pages.filter(path__startswith=prefix, navigation=False).exclude(
        page_type=PageType.FORM
    )
    if page_count := descendants.count():
        message = ngettext(
            "This blocks one page. To block the %(count)s page under it too, use %(section)s.",
            "This blocks one page. To block the %(count)s pages under it too, use %(section)s.",
            page_count,
        ) % {"count": format_count(page_count), "section": uri_to_iri(f"{prefix}*")}
        yield message, f"{prefix}*", _("Block the section")


def _append_link(message: str, url: str | bool, label: str) -> str:
    return format_html('{} <a href="{}">{}</a>', message, url, label) if url else message
