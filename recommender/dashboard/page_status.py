"""Whether a page is recommended, and why: one answer for the list, the page's report and Wagtail's panel."""

from functools import cached_property
from typing import NamedTuple

from django.utils.translation import gettext as _

from recommender.catalogue.status import explain_exclusion
from recommender.dashboard.context import DashboardContext
from recommender.models.overrides import Block
from recommender.models.pages import Page, PageType, Status
from recommender.path_patterns import matches_pattern
from recommender.serving.overrides import Overrides


class PageStatus(NamedTuple):
    is_recommended: bool
    label: str
    explanation: str
    block: Block | None = None


class StatusDescriber:
    """Loads the blocks once for any number of pages."""

    def __init__(self, dashboard: DashboardContext) -> None:
        self._dashboard = dashboard
        self._blocked_paths = Overrides.load().blocked

    def describe_page(self, page: Page) -> PageStatus:
        if reason := explain_exclusion(page):
            return PageStatus(False, reason, reason)
        if page.path in self._blocked_paths and (block := self._find_block(page)):
            reason = _("Blocked by %(pattern)s") % {"pattern": self.format_block(block, page)}
            return PageStatus(False, reason, reason, block)
        if not page.is_available:
            reason = _("Its product cannot be bought now, so it is not offered, even where it is pinned.")
            return PageStatus(False, _("Unavailable"), reason)
        if page.navigation:
            reason = _("Nearly every page links to it already, so it is offered only where it is pinned.")
            return PageStatus(False, _("Navigation: only where pinned"), reason)
        if page.page_type == PageType.FORM:
            reason = _("It is a form page, so it is offered only where it is pinned.")
            return PageStatus(False, _("Form page: only where pinned"), reason)
        explanations: dict[str, str] = {
            Status.PUBLIC: _("A visitor who is not logged in can find it and read it."),
            Status.TRUSTED: _("It matches the TRUSTED setting."),
            Status.ALLOWED: _("An editor allowed it."),
        }
        explanation = explanations[page.status]
        if page.page_type == PageType.INDEX:
            explanation += " " + _("As an index page, it only fills lists that have too few items.")
        return PageStatus(True, page.get_status_display(), explanation)

    def format_block(self, block: Block, page: Page) -> str:
        """Return the pattern of the `block` on `page`. A former path is a hidden one, so it is masked."""
        if matches_pattern(block.pattern, page.path):
            return str(block)
        return self._dashboard.mask_paths(str(block))

    @cached_property
    def _blocks(self) -> list[Block]:
        return list(Block.objects.filter_local().order_by("pattern"))

    def _find_block(self, page: Page) -> Block | None:
        if block := next((each for each in self._blocks if matches_pattern(each.pattern, page.path)), None):
            return block
        # A block follows its page through a rename.
        former_paths = set(Page.objects.filter(merged_into=page.id).values_list("path", flat=True))
        return next((block for block in self._blocks if block.pattern in former_paths), None)
