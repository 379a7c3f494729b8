"""Where each pin appears, observed by running the serving code on each page's recorded lists."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import cached_property
from itertools import batched, chain, islice
from typing import NamedTuple

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from recommender.catalogue.status import explain_exclusion
from recommender.dashboard.context import DashboardContext
from recommender.dashboard.page_status import StatusDescriber
from recommender.database import MAX_PARAMETERS
from recommender.models.overrides import Pin
from recommender.models.pages import Page
from recommender.models.state import State
from recommender.serving.preview import PagePreview, depends_on_visitor, load_previews

MAX_CHECKED_PAGES = 100
"""A pin's summary covers this many of its most visited pages. Its report covers all of them."""
PIN_BATCH_SIZE = 10
"""The previews for this many pins are loaded together, and then released."""


class PinState(NamedTuple):
    shown_count: int
    text: str


class Placement(NamedTuple):
    """A pin's outcome on one page."""

    page_id: int
    is_shown: bool
    text: str


class PinChecker:
    def __init__(self, dashboard: DashboardContext) -> None:
        self._dashboard = dashboard
        self._targets_by_path: dict[str, list[Page]] = {}

    def get_state(self, pin: Pin) -> PinState:
        return next(self.iter_states([pin]))

    def iter_states(self, pins: Sequence[Pin]) -> Iterator[PinState]:
        for batch in batched(pins, PIN_BATCH_SIZE):
            reasons = list(map(self.explain_inactivity, batch))
            checked_ids = [
                [] if reason else list(islice(self.iter_page_ids(pin), MAX_CHECKED_PAGES))
                for pin, reason in zip(batch, reasons, strict=True)
            ]
            previews = load_previews(set(chain.from_iterable(checked_ids)))
            for pin, reason, page_ids in zip(batch, reasons, checked_ids, strict=True):
                if reason:
                    yield PinState(0, reason)
                else:
                    yield _summarize_placements(self._list_placements(pin, page_ids, previews))

    def explain_inactivity(self, pin: Pin) -> str:
        """Return why `pin` can appear on no page, or "" if that depends on the page."""
        now = timezone.now()
        if pin.ends and pin.ends <= now:
            return _("It has ended.")
        if not (targets := self.find_targets(pin)):
            return _("Its page is not recommended.")
        if all(map(explain_exclusion, targets)):
            return _("Its page is not recommended. %(reason)s") % {"reason": explain_exclusion(targets[0])}
        status = self._describer.describe_page(targets[0])
        if block := status.block:
            return _("Its page is blocked by %(pattern)s.") % {
                "pattern": self._describer.format_block(block, targets[0])
            }
        if not any(target.is_available for target in targets):
            return _("Its page is not recommended. %(reason)s") % {"reason": status.explanation}
        if pin.starts and pin.starts > now:
            return _("It starts later.")
        if not self._is_enabled:
            return _("Recommendations are off.")
        return "" if any(self.iter_page_ids(pin)) else _("No known page matches its pattern.")

    def find_targets(self, pin: Pin) -> list[Page]:
        """Return the pinned page on each site that has one."""
        if pin.target not in self._targets_by_path:
            page_ids = self._dashboard.visible_paths.query_canonical_ids(pin.target)
            pages = self._dashboard.get_visible_pages().filter(id__in=page_ids).order_by("site")
            self._targets_by_path[pin.target] = list(pages)
        return self._targets_by_path[pin.target]

    def iter_page_ids(self, pin: Pin) -> Iterator[int]:
        """Yield the pages that `pin`'s pattern matches, most visited first."""
        return self._dashboard.visible_paths.iter_page_ids(pin.pattern)

    def iter_placements(self, pin: Pin, page_ids: Sequence[int]) -> Iterator[Placement]:
        for batch in batched(page_ids, MAX_PARAMETERS):
            yield from self._list_placements(pin, batch, load_previews(batch))

    def _list_placements(
        self, pin: Pin, page_ids: Sequence[int], previews: Mapping[int, PagePreview]
    ) -> list[Placement]:
        target_ids = {page.site: page.id for page in self.find_targets(pin)}
        placements = []
        for page_id in page_ids:
            preview = previews[page_id]
            target_id = target_ids.get(preview.site, 0)
            if position := preview.find_position(target_id, reason="pinned"):
                text = _("Showing at position %(position)s") % {"position": position}
            else:
                text = _explain_absence(preview, target_id)
            placements.append(Placement(page_id, bool(position), text))
        return placements

    @cached_property
    def _is_enabled(self) -> bool:
        return State.load().enabled

    @cached_property
    def _describer(self) -> StatusDescriber:
        return StatusDescriber(self._dashboard)


def _summarize_placements(placements: list[Placement]) -> PinState:
    shown_count, checked_count = sum(placement.is_shown for placement in placements), len(placements)
    if checked_count == MAX_CHECKED_PAGES:
        summary = _("Showing on %(shown)s of its %(checked)s most visited pages.")
    elif shown_count:
        summary = ngettext(
            "Showing on %(shown)s of %(checked)s page.",
            "Showing on %(shown)s of %(checked)s pages.",
            checked_count,
        )
    else:
        summary = _("Not showing.")
    sentences = [summary % {"shown": shown_count, "checked": checked_count}]
    reasons = Counter(placement.text for placement in placements if not placement.is_shown)
    for reason, page_count in reasons.most_common(3):
        sentence = ngettext("%(reason)s (%(count)s page).", "%(reason)s (%(count)s pages).", page_count)
        sentences.append(sentence % {"reason": reason, "count": page_count})
    return PinState(shown_count, " ".join(sentences))


def _explain_absence(preview: PagePreview, target_id: int) -> str:
    if preview.page_id == target_id:
        return _("Never shown on the pinned page itself")
    if not target_id:
        return _("The pinned page is on another site")
    if preview.rendered_at is None:
        return _("Not crawled or viewed yet")
    if not preview.queries:
        return _("No list on the page")
    if all(map(depends_on_visitor, preview.queries)):
        return _("The list depends on the visitor")
    # Relax the tags' arguments one by one, until the serving code returns the pin.
    queries = preview.queries
    for changes, reason in (
        (
            {"size": max(query.size for query in queries) + preview.count_pins()},
            _("Earlier pins fill the list's count"),
        ),
        ({"within": ""}, _("Outside the list's within")),
        ({"exclude": ()}, _("In the list's exclude")),
        ({"model": ""}, _("Not of the list's model")),
    ):
        queries = tuple(replace(query, **changes) for query in queries)
        if preview.find_position(target_id, queries, reason="pinned"):
            return reason
    return _("Left out by the list's strategy or language, or by LINK_FILTER")
