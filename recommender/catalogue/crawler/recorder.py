"""Stores crawl results, and schedules each URL's next crawl."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from django.db.models import F

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.crawler.frontier import Frontier
from recommender.catalogue.crawler.link_resolution import LinkResolver, LinkTarget
from recommender.catalogue.crawler.results import CrawlResult
from recommender.catalogue.crawler.throttle import CrawledTarget
from recommender.catalogue.extraction.html import Document
from recommender.catalogue.page_features import build_page_features
from recommender.catalogue.status import REDIRECT_REASONS, get_link_sources, get_site_pages
from recommender.catalogue.url_patterns import format_route, resolve_route
from recommender.digests import compute_digest, compute_path_digest
from recommender.models.pages import (
    RECOMMENDABLE_STATUSES,
    CrawlState,
    CrawlTarget,
    LinkSource,
    Page,
    PageContent,
    Reason,
)
from recommender.models.rendered_lists import RenderedLists
from recommender.models.state import State
from recommender.time_units import DAY, WEEK

RETRY_SECONDS = 50
ERROR_GRACE_SECONDS = DAY
"""How long a URL keeps its last state and its links while it answers 5xx or 429, or times out."""
MAX_RESUMED_REQUESTS = 15

_STATUS_COLUMNS = ("reason", "disallow_reason", "points_to", "was_public", "language", "probe_status")
_SCHEDULE_COLUMNS = ("crawled_at", "due_at", "detail", "error_count", "failing_since")
_PAGE_COLUMNS = (*_STATUS_COLUMNS, *_SCHEDULE_COLUMNS)
_STRUCTURE_COLUMNS = ("title", "heading", "links", "menu_links", "link_sources", "features")
_CONTENT_COLUMNS = (*_STRUCTURE_COLUMNS, "text", "main_links", "unfollowed_links", "digest", "text_digest")


def compute_recrawl_interval(page_count: int) -> float:
    """Return the seconds between crawls of a page: about 15 requests a minute, for most sites."""
    return min(max(4 * page_count, 900), WEEK)


class Recorder:
    def __init__(self, state: CrawlState, resolver: LinkResolver) -> None:
        self.state, self.resolver, self.frontier = state, resolver, Frontier(state)
        self.link_sources = get_link_sources(state.site)
        # The paths of the paginated indexes whose links changed.
        self._changed_indexes: set[str] = set()

    def store_results(self, results: Sequence[CrawledTarget]) -> None:
        """Store `results`. A result of None stands for a page that must not be requested."""
        if pages := {target: result for target, result in results if isinstance(target, Page)}:
            self._store_pages(pages)
        for target, result in results:
            if isinstance(target, LinkSource) and result:
                self._store_link_source(target, result)

    def request_reconciliation(self) -> None:
        """Set the flag in the results' transaction, so that the next cycle reconciles after a crash."""
        if not self.state.needs_reconciliation:
            self.state.needs_reconciliation = True
            self.state.save(update_fields=["needs_reconciliation"])

    def schedule_later_index_pages(self) -> None:
        """Schedule the later pages of changed indexes: a link that left one page is probably on the next."""
        for index_path in self._changed_indexes - {""}:
            later_pages = self.link_sources.filter(index_path=index_path, is_reachable=True)
            due_at = F("crawled_at") + max(RETRY_SECONDS, 4 * later_pages.count())
            later_pages.filter(due_at__gt=due_at).update(due_at=due_at)
        self._changed_indexes.clear()

    @cached_property
    def _recrawl_interval(self) -> float:
        return compute_recrawl_interval(get_site_pages(self.state.site).exclude(due_at=None).count())

    def _store_pages(self, results: Mapping[Page, CrawlResult | None]) -> None:
        crawled = {page: result for page, result in results.items() if result}
        self.frontier.add_paths(_compute_link_depths(crawled))
        needs_reconciliation, has_new_language = len(crawled) < len(results), False
        contents = {}
        for page in results.keys() - crawled.keys():
            page.due_at = None
        for page, result in crawled.items():
            old_status, old_language = _get_values(page, _STATUS_COLUMNS), page.language
            needs_reconciliation |= not page.crawled_at
            if document := self._apply_result(page, result):
                contents[page] = self._build_content(page, result, document)
            needs_reconciliation |= old_status != _get_values(page, _STATUS_COLUMNS)
            if page.status in RECOMMENDABLE_STATUSES:
                has_new_language |= old_language != page.language
        changed_contents, has_new_structure = self._find_changed_contents(contents)
        rows = {page.pk: _get_values(page, _PAGE_COLUMNS) for page in results}
        link_ids, source_ids = _collect_links(crawled, contents)
        queries = {page.pk: result.queries for page, result in crawled.items() if result.queries is not None}
        served_ids = [page.pk for page, result in crawled.items() if result.reason in ("", Reason.NOINDEX)]
        with database.atomic():
            if any(page.is_unpublished for page in crawled):
                # `needs_recrawl` shows that the CMS's report may be newer than the response.
                unpublished = Page.objects.filter(is_unpublished=True, needs_recrawl=False)
                needs_reconciliation |= bool(bulk.update_rows(unpublished, served_ids, is_unpublished=False))
            RenderedLists.objects.store_queries(queries)
            bulk.assign_values(Page, _PAGE_COLUMNS, rows)
            PageContent.objects.bulk_create(
                changed_contents,
                update_conflicts=True,
                update_fields=_CONTENT_COLUMNS,
                unique_fields=["page"],
            )
            if (
                self.frontier.mark_reachable(link_ids, source_ids)
                or needs_reconciliation
                or has_new_structure
            ):
                self.request_reconciliation()
            if has_new_language:
                State.invalidate_caches()

    def _apply_result(self, page: Page, result: CrawlResult) -> Document | None:
        """Update the fields of `page`. Return the document if its content is to be stored."""
        interval = min(self._recrawl_interval, DAY) if page.visits else self._recrawl_interval
        is_applicable = _schedule_recrawl(page, result, interval)
        if not (page.is_reachable or page.allowed or page.was_public):
            page.due_at = None
        if not is_applicable:
            return None
        # A former path keeps its history after its redirect is removed.
        if result.reason == Reason.GONE and page.reason in (Reason.MOVED, Reason.RENAMED):
            page.reason = Reason.RENAMED.value
        else:
            page.points_to = self.frontier.ids.get(result.points_to or "")
            page.reason, page.detail = str(result.reason), result.detail
        if result.probe_status is not None:
            page.probe_status = str(result.probe_status)
        if page.is_reachable and not result.reason and not page.disallow_reason:
            page.was_public = True
            routes = self.state.public_routes
            if routes and (route := format_route(resolve_route(page.path))) not in routes:
                routes.append(route)
        if not result.document or (result.reason and not page.allowed):
            return None
        page.language = result.language
        return result.document

    def _build_content(self, page: Page, result: CrawlResult, document: Document) -> PageContent:
        source_ids = self.frontier.get_link_source_ids(result.link_sources, _get_depth(page))
        content = PageContent(
            page_id=page.pk,
            title=document.title,
            heading=document.heading,
            text=document.text,
            links=self._pack_page_ids(result.links, page.pk),
            menu_links=self._pack_page_ids(result.menu_links, page.pk),
            main_links=self._pack_page_ids(result.main_links, page.pk),
            unfollowed_links=database.pack_integers(
                sorted(map(compute_path_digest, result.unfollowed_paths))
            ),
            link_sources=database.pack_integers(source_ids),
            features=list(
                build_page_features(page.path, document, result.view, self.resolver, self.frontier.ids)
            ),
            text_digest=compute_digest(document.text),
        )
        structure = _get_values(content, _STRUCTURE_COLUMNS)
        content.digest = compute_digest(
            *structure, content.text_digest, content.main_links, content.unfollowed_links
        )
        return content

    def _find_changed_contents(self, contents: Mapping[Page, PageContent]) -> tuple[list[PageContent], bool]:
        """Return the `contents` that differ from the stored ones, and whether that may affect any status."""
        stored = PageContent.objects.defer("text", "main_links").in_bulk([page.pk for page in contents])
        changed, has_new_structure = [], False
        for page, content in contents.items():
            old = stored.get(page.pk)
            if old and old.digest == content.digest:
                continue
            changed.append(content)
            old_structure = old and _get_values(old, _STRUCTURE_COLUMNS)
            # Whether a page is merged can depend on its text.
            if (
                page.points_to
                or page.merged_into
                or old_structure != _get_values(content, _STRUCTURE_COLUMNS)
            ):
                has_new_structure = True
                self._changed_indexes.update([page.path] if content.link_sources else [])
        return changed, has_new_structure

    def _pack_page_ids(self, links: list[LinkTarget], own_id: int = 0) -> bytes:
        ids = self.frontier.ids
        return database.pack_integers(
            sorted({ids[link.path] for link in links if link.path in ids} - {own_id})
        )

    def _store_link_source(self, source: LinkSource, result: CrawlResult) -> None:
        columns = ("reason", "digest", "link_sources")
        old_values = _get_values(source, columns)
        # New pages appear in a sitemap first, but a long one is costly to render.
        interval = self._recrawl_interval if source.index_path else min(max(300, len(result.links)), DAY / 4)
        if _schedule_recrawl(source, result, interval):
            source.reason, source.detail = str(result.reason), result.detail
        if not result.reason:
            self._set_source_links(source, result)
        with database.atomic():
            source.save()
            has_new_links = not result.reason and self.frontier.mark_reachable(
                database.unpack_integers(source.links), database.unpack_integers(source.link_sources)
            )
            if has_new_links or old_values != _get_values(source, columns):
                self._changed_indexes.add(source.index_path)
                self.request_reconciliation()

    def _set_source_links(self, source: LinkSource, result: CrawlResult) -> None:
        depth = source.depth + 1 if source.index_path else 0
        self.frontier.add_paths({link.path: depth for link in result.links if not link.index_path})
        source.links = self._pack_page_ids(result.links)
        source.digest = compute_digest(source.links)
        # Endless pagination repeats the same links, or has none.
        duplicates = self.link_sources.filter(
            index_path=source.index_path, digest=source.digest, pk__lt=source.pk
        )
        is_duplicate = bool(source.index_path) and duplicates.exists()
        source_ids = self.frontier.get_link_source_ids(
            result.link_sources, source.depth, create=not is_duplicate
        )
        source.link_sources = database.pack_integers(source_ids)


def _schedule_recrawl(target: CrawlTarget, result: CrawlResult, interval: float) -> bool:
    """Record the attempt on `target`. Return False if it keeps its last state in spite of an error."""
    now, is_error, has_state = time.time(), result.reason == Reason.ERROR, target.crawled_at > 0
    target.error_count = min(target.error_count + 1, 100) if is_error else 0
    if result.is_resumable and target.error_count <= MAX_RESUMED_REQUESTS:
        target.due_at, target.detail = now, result.detail
        return False
    target.failing_since = (target.failing_since or now) if result.may_be_throttled else 0
    if target.failing_since:
        # Each delay is as long as the failure so far, so the delays double.
        interval = min(interval, max(RETRY_SECONDS, now - target.failing_since))
    target.crawled_at, target.due_at = now, now + interval
    if is_error and target.reason in ("", Reason.ERROR):
        target.detail = result.detail
    return not (is_error and has_state and now - target.failing_since < ERROR_GRACE_SECONDS)


def _collect_links(
    results: Mapping[Page, CrawlResult], contents: Mapping[Page, PageContent]
) -> tuple[list[int], list[int]]:
    """Return the ids of the pages and link sources that the public pages and redirects lead to."""
    page_ids, source_ids = list[int](), list[int]()
    for page, result in results.items():
        if page.is_reachable and not page.disallow_reason and result.reason in ("", *REDIRECT_REASONS):
            page_ids += filter(None, [page.points_to])
            if content := contents.get(page):
                page_ids += database.unpack_integers(content.links)
                source_ids += database.unpack_integers(content.link_sources)
    return page_ids, source_ids


def _get_values(row: CrawlTarget | PageContent, columns: Sequence[str]) -> tuple[Any, ...]:
    values = (getattr(row, column) for column in columns)
    return tuple(bytes(value) if isinstance(value, memoryview) else value for value in values)


def _get_depth(page: Page) -> int:
    return 0 if page.visits else page.depth


def _compute_link_depths(results: Mapping[Page, CrawlResult]) -> dict[str, int]:
    """Return the depth of each path that the crawled pages link to."""
    depths: dict[str, int] = {}
    for page in sorted(results, key=_get_depth):
        result = results[page]
        paths = [] if result.reason else [link.path for link in result.links if not link.index_path]
        for path in filter(None, [*paths, result.points_to]):
            depths.setdefault(path, _get_depth(page) + 1)
    return depths
