"""Decides which redirects, canonical links and duplicates make two paths one page."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from django.conf import settings

from recommender.catalogue.status import REDIRECT_REASONS
from recommender.models.pages import ProbeStatus, Reason
from recommender.url_normalization import get_path_language

MAX_REDIRECTS = 10
_PATH_ENDING = re.compile(r"/(index\.html?)?(?=\?|$)")


class CrawledPage(NamedTuple):
    id: int
    path: str
    reason: str
    disallow_reason: str
    points_to: int | None
    merged_into: int | None
    was_public: bool
    allowed: bool
    probe_status: str
    language: str
    title: str
    # None if the page has no stored content.
    written_title: str | None
    heading: str | None
    text_digest: int | None

    @property
    def passes(self) -> bool:
        return not self.reason and not self.disallow_reason

    @property
    def redirects(self) -> bool:
        return self.reason in REDIRECT_REASONS and not self.disallow_reason

    @property
    def is_newly_public(self) -> bool:
        return self.passes and not self.was_public


FIELDS = (*CrawledPage._fields[:-3], "content__title", "content__heading", "content__text_digest")


def find_canonical_pages(
    pages: Mapping[int, CrawledPage], reachable_ids: Collection[int], home_ids: Collection[int]
) -> dict[int, int]:
    """Map the id of each variant or former path to the id of its canonical page."""
    front_page_ids = {_follow_redirects(pages[pk], pages).id for pk in home_ids if pk in pages}
    canonical_counts = Counter(page.points_to for page in pages.values() if page.passes and page.points_to)
    titles = Counter(page.written_title for page in pages.values() if page.passes and page.written_title)
    max_canonical_count = max(2, sum(page.passes for page in pages.values()) / 2)
    # A base template may give every page one canonical link, and the home page then has it too.
    untrusted_targets = front_page_ids | {
        pk for pk, count in canonical_counts.items() if count > max_canonical_count
    }
    untrusted_targets |= {pages[pk].points_to or 0 for pk in front_page_ids}

    def is_same_page(page: CrawledPage, target: CrawledPage) -> bool:
        if not target.passes or target.id not in reachable_ids:
            return False
        same_title = page.written_title == target.written_title
        same_text = same_title and page.text_digest == target.text_digest
        if page.passes:
            # Translations may all name the original as canonical.
            return same_text or (
                untrusted_targets.isdisjoint((target.id, page.points_to)) and page.language == target.language
            )
        if page.id in home_ids or _is_path_variant(page.path, target.path):
            return True
        if target.id in front_page_ids:
            return False
        # A temporary redirect seldom means a rename: a checkout redirects to an empty basket.
        return (
            page.reason != Reason.REDIRECT
            or same_text
            or (same_title and titles[page.written_title or ""] == 1)
        )

    targets = {}
    for page in pages.values():
        if (
            page.points_to
            and page.points_to in pages
            and (page.passes or page.redirects or page.reason == Reason.RENAMED)
        ):
            target = _follow_redirects(pages[page.points_to], pages)
            if target.id != page.id and is_same_page(page, target):
                targets[page.id] = target.id
    public_pages = [page for page in pages.values() if page.passes and page.id in reachable_ids]
    targets |= _find_duplicates([page for page in public_pages if page.id not in targets], titles)
    merged = {}
    for pk, canonical_id in targets.items():
        for _ in range(MAX_REDIRECTS):
            canonical_id = targets.get(canonical_id, canonical_id)
        # Pages that name each other as canonical stay apart.
        if canonical_id not in targets:
            merged[pk] = canonical_id
    return merged


def _find_duplicates(pages: list[CrawledPage], title_counts: Counter[str]) -> dict[int, int]:
    """Merge pages with the same content whose paths differ only in case, trailing slash or `index.html`."""
    groups = defaultdict(list)
    for page in pages:
        groups[_PATH_ENDING.sub("", page.path.lower()), page.written_title, page.heading].append(page)
    targets: dict[int, int] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        target, *others = sorted(group, key=_rank_spelling)
        # A title that no other page has identifies the page, even if its text has a random part.
        has_own_title = title_counts[target.written_title or ""] == len(group)
        targets |= {
            page.id: target.id for page in others if has_own_title or page.text_digest == target.text_digest
        }
    return targets


def _rank_spelling(page: CrawledPage) -> tuple[bool, bool, bool, int, int]:
    has_other_ending = page.path.partition("?")[0].endswith("/") != settings.APPEND_SLASH
    return (
        page.probe_status == ProbeStatus.UNCONFIRMED,
        has_other_ending,
        not page.path.islower(),
        len(page.path),
        page.id,
    )


def _follow_redirects(page: CrawledPage, pages: Mapping[int, CrawledPage]) -> CrawledPage:
    """Return the last page of the redirect chain that starts at `page`."""
    for _ in range(MAX_REDIRECTS):
        if page.points_to and (page.redirects or page.reason == Reason.RENAMED):
            page = pages.get(page.points_to, page)
    return page


def _is_path_variant(path: str, target: str) -> bool:
    """Return whether `target` differs from `path` only in case, trailing slash or language prefix."""
    path, other = path.lower().rstrip("/"), target.lower().rstrip("/")
    added = (
        other.endswith(path) and other.count("/") == path.count("/") + 1 and bool(get_path_language(target))
    )
    return path == other or added
