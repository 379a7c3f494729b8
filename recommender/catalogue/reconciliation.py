"""Derives a site's reachable pages, merges, titles and statuses from the stored crawl results."""

from collections import defaultdict
from collections.abc import Collection
from itertools import batched
from typing import Any

from django.db.models import Case, F, When

from recommender import database
from recommender.catalogue import bulk, canonicalization
from recommender.catalogue.extraction import navigation, titles
from recommender.catalogue.page_metadata import update_page_metadata
from recommender.catalogue.status import NEEDS_CREDENTIALS, get_link_sources, get_site_pages, update_status
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import Audience, CrawlState, Page, PageContent
from recommender.models.state import State


def reconcile_site(state: CrawlState, home_ids: Collection[int], sitemaps: Collection[int]) -> bool:
    """Reconcile the site, and return whether any page became unreachable."""
    pages = get_site_pages(state.site)
    # Most paths of an imported site have never been crawled, and affect nothing here.
    rows = pages.exclude(crawled_at=0, merged_into=None).values_list(*canonicalization.FIELDS)
    crawled_pages = {row[0]: canonicalization.CrawledPage(*row) for row in rows}
    reachable_ids, reachable_source_ids = _find_reachable(state.site, crawled_pages, home_ids, sitemaps)
    restricted_ids = set(pages.filter(NEEDS_CREDENTIALS).values_list("id", flat=True)).difference(home_ids)
    if restricted_ids:
        # What only such a page leads to is probably restricted too, unless an anonymous visitor opened it.
        open_pages = {pk: page for pk, page in crawled_pages.items() if pk not in restricted_ids}
        anonymous_ids = pages.filter(audience=Audience.ANONYMOUS).values_list("id", flat=True)
        reachable_ids &= _find_reachable(state.site, open_pages, home_ids, sitemaps)[0].union(anonymous_ids)
    merged = canonicalization.find_canonical_pages(crawled_pages, reachable_ids, home_ids)
    merge_changes = {
        pk: (merged.get(pk),) for pk, page in crawled_pages.items() if page.merged_into != merged.get(pk)
    }
    title_changes = _compute_title_changes(crawled_pages)
    update_page_metadata(state.site, crawled_pages, merged, home_ids)
    previous_ids = set(pages.filter(is_reachable=True).values_list("id", flat=True))

    with database.atomic():
        bulk.update_rows(
            pages,
            reachable_ids - previous_ids,
            is_reachable=True,
            due_at=Case(When(due_at=None, then=0.0), default=F("due_at")),
        )
        # An unreachable path is still crawled only if it was public: it may redirect now.
        unreachable_ids = previous_ids - reachable_ids
        bulk.update_rows(
            pages, unreachable_ids, is_reachable=False, last_reachable_clock=state.retention_clock
        )
        bulk.update_rows(pages.filter(was_public=False, allowed=False), unreachable_ids, due_at=None)
        bulk.update_rows(
            pages,
            (pk for pk in reachable_ids if pk in crawled_pages and crawled_pages[pk].is_newly_public),
            was_public=True,
        )
        _update_link_sources(state, reachable_source_ids)
        bulk.assign_values(Page, ("merged_into",), merge_changes)
        bulk.assign_values(Page, ("title",), title_changes)
        if update_status(pages) or merge_changes or title_changes:
            State.invalidate_caches()
    # This reads far more than it writes, so it must not hold SQLite's write lock.
    has_new_navigation = navigation.mark_navigation_pages(state.site, crawled_pages, merged, home_ids)
    with database.atomic():
        if has_new_navigation:
            State.invalidate_caches()
        state.needs_reconciliation = False
        state.save(update_fields=["needs_reconciliation"])
    return bool(unreachable_ids)


def _find_reachable(
    site: str,
    crawled_pages: dict[int, canonicalization.CrawledPage],
    home_ids: Collection[int],
    sitemaps: Collection[int],
) -> tuple[set[int], set[int]]:
    """Return the ids of the reachable pages and link sources. A full traversal drops detached cycles."""
    contents = PageContent.objects.all()
    reachable_ids, reachable_source_ids = set[int](), set[int]()
    pages, link_sources = set(home_ids), set(sitemaps)
    while pages or link_sources:
        reachable_ids |= pages
        reachable_source_ids |= link_sources
        current_pages = [crawled_pages[pk] for pk in pages if pk in crawled_pages]
        sources: list[Any] = [
            *(
                contents.filter(page__in=ids)
                for ids in batched((page.id for page in current_pages if page.passes), MAX_PARAMETERS)
            ),
            *(
                get_link_sources(site).filter(pk__in=ids, reason="")
                for ids in batched(link_sources, MAX_PARAMETERS)
            ),
        ]
        pages = {
            page.points_to for page in current_pages if page.points_to and (page.passes or page.redirects)
        }
        link_sources = set()
        for source in sources:
            for links, next_links in source.values_list("links", "link_sources"):
                pages.update(database.unpack_integers(links))
                link_sources.update(database.unpack_integers(next_links))
        pages -= reachable_ids
        link_sources -= reachable_source_ids
    return reachable_ids, reachable_source_ids


def _update_link_sources(state: CrawlState, reachable_ids: set[int]) -> None:
    link_sources = get_link_sources(state.site)
    previous_ids = set(link_sources.filter(is_reachable=True).values_list("id", flat=True))
    bulk.update_rows(link_sources, reachable_ids - previous_ids, is_reachable=True, due_at=0)
    bulk.update_rows(link_sources, previous_ids - reachable_ids, is_reachable=False, due_at=None)


def _compute_title_changes(crawled_pages: dict[int, canonicalization.CrawledPage]) -> dict[int, tuple[str]]:
    """Return the new title of each page whose title changes."""
    languages = defaultdict[str, dict[int, tuple[str, str]]](dict)
    for page in crawled_pages.values():
        if page.written_title is not None and (page.passes or page.allowed):
            languages[page.language][page.id] = (page.written_title, page.heading or "")
    all_titles = {title for pages in languages.values() for title, _ in pages.values()}
    return {
        pk: (title,)
        for pages in languages.values()
        for pk, title in titles.clean_titles(pages, all_titles).items()
        if title != crawled_pages[pk].title
    }
