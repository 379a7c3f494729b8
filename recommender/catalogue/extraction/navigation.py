"""Finds navigation pages: those in every menu, and subpages that repeat their parent's title."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import batched

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.canonicalization import CrawledPage
from recommender.catalogue.status import get_site_pages
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import RECOMMENDABLE_STATUSES, PageContent, Status

MIN_LINK_SHARE = 0.8
SAMPLE_SIZE = 900
MAX_CHANCE_LINKS = 5
"""This many pages may all link to one by chance, as with links to the previous and next."""
_UTILITY_PATH = re.compile(
    r"/(basket|cart|checkout|search|log-?in|sign-?(in|up)|register|accounts?)/?$", re.IGNORECASE
)


def mark_navigation_pages(
    site: str, crawled_pages: Mapping[int, CrawledPage], merged: Mapping[int, int], home_ids: Collection[int]
) -> bool:
    """Update `Page.navigation`, and return whether any row changed."""
    pages = get_site_pages(site)
    pages_by_language = defaultdict(list)
    for pk in sorted(crawled_pages.keys() & pages.filter(status=Status.PUBLIC).values_list("id", flat=True)):
        pages_by_language[crawled_pages[pk].language].append(crawled_pages[pk])
    home_paths = {crawled_pages[pk].path for pk in home_ids if pk in crawled_pages}
    navigation_ids = set[int]()
    for public_pages in pages_by_language.values():
        navigation_ids |= _find_menu_pages(site, public_pages, merged, home_paths) | _find_subpages(
            public_pages
        )
    stored_ids = set(pages.filter(navigation=True).values_list("id", flat=True))
    bulk.update_rows(pages, navigation_ids - stored_ids, navigation=True)
    bulk.update_rows(pages, stored_ids - navigation_ids, navigation=False)
    return navigation_ids != stored_ids


def _find_menu_pages(
    site: str, public_pages: list[CrawledPage], merged: Mapping[int, int], home_paths: Collection[str]
) -> set[int]:
    """Return the ids that the site's layout links from nearly all `public_pages` of one language."""
    sample = [page.id for page in public_pages[:: -(-len(public_pages) // SAMPLE_SIZE)]]
    link_counts, menu_counts, main_counts = Counter[int](), Counter[int](), Counter[int]()
    contents = PageContent.objects.filter(page__in=sample)
    for pk, *link_columns in contents.values_list("page", "links", "menu_links", "main_links"):
        for counts, links in zip((link_counts, menu_counts, main_counts), link_columns, strict=True):
            # A menu often leaves the current page unlinked.
            counts.update({pk, *(merged.get(link, link) for link in database.unpack_integers(links))})
    min_count = max(3, MIN_LINK_SHARE * len(sample))
    recommendable = get_site_pages(site).filter(
        status__in=RECOMMENDABLE_STATUSES, language__in=[public_pages[0].language, ""]
    )
    sitewide_paths = {
        pk: path
        for batch in batched((pk for pk, count in link_counts.items() if count >= min_count), MAX_PARAMETERS)
        for pk, path in recommendable.filter(pk__in=batch).values_list("id", "path")
    }
    utility_ids = {pk for pk, path in sitewide_paths.items() if _UTILITY_PATH.search(path)}
    if not sitewide_paths or 2 * len(sitewide_paths) > recommendable.count():
        # The menu holds most of the site: without it, there would be little to recommend.
        return utility_ids

    sitewide_by_section = Counter(map(_get_section, sitewide_paths.values()))
    others_by_section = Counter(
        _get_section(page.path) for page in public_pages if page.id not in sitewide_paths
    )

    def is_featured(pk: int, section: str) -> bool:
        """Detect a recent post in a sidebar: an index page links it too, or its section has siblings."""
        has_siblings = section not in home_paths and others_by_section[section] >= max(
            2, sitewide_by_section[section] / 2
        )
        return has_siblings or 1 < main_counts[pk] < min_count

    return utility_ids | {
        pk
        for pk, path in sitewide_paths.items()
        if menu_counts[pk] >= min_count
        or (
            link_counts[pk] > MAX_CHANCE_LINKS
            and (path in home_paths or not is_featured(pk, _get_section(path)))
        )
    }


def _get_section(path: str) -> str:
    """Return the parent path, with each number replaced by 0."""
    return re.sub(r"\d+", "0", path.rstrip("/").rpartition("/")[0]) + "/"


def _find_subpages(public_pages: Iterable[CrawledPage]) -> set[int]:
    """Return pages such as review forms, at a fixed suffix under a parent with the same title and heading."""
    pages_by_title = defaultdict(list)
    for page in public_pages:
        pages_by_title[page.written_title, page.heading].append(page)
    ids_by_suffix = defaultdict(list)
    for group in pages_by_title.values():
        parent = min(group, key=lambda page: len(page.path))
        prefix = parent.path.rstrip("/") + "/"
        for page in group:
            if page.heading and page is not parent and page.path.startswith(prefix):
                ids_by_suffix[page.path.removeprefix(prefix)].append(page.id)
    return {
        pk
        for suffix, ids in ids_by_suffix.items()
        if len(ids) > 1 and not re.search(r"\d", suffix)
        for pk in ids
    }
