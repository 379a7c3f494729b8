"""One site's part of a crawl cycle."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from urllib.parse import urlsplit

from django.conf import global_settings, settings
from django.conf.urls.i18n import is_language_prefix_patterns_used
from django.db.models import Case, Q, When

from recommender import database
from recommender.catalogue import bulk, hosts, policy, retention, scheduling, trusted_pages
from recommender.catalogue.crawler import confirmation, sitemaps
from recommender.catalogue.crawler.client import is_allowed_host
from recommender.catalogue.crawler.fetcher import Fetcher
from recommender.catalogue.crawler.link_resolution import LinkTarget
from recommender.catalogue.crawler.recorder import Recorder, compute_recrawl_interval
from recommender.catalogue.crawler.throttle import CrawledTarget, Throttle
from recommender.catalogue.pages import ensure_pages
from recommender.catalogue.reconciliation import reconcile_site
from recommender.catalogue.status import REDIRECT_REASONS, describe_failure, get_link_sources, get_site_pages
from recommender.models.pages import CrawlState, ImpressionCount, LinkSource, Page, Reason, Status
from recommender.url_normalization import get_path_language, normalize_language

HOME_INTERVAL_SECONDS = 300
"""Seconds between requests for robots.txt and the home pages, while they pass."""
BATCH_SIZE = 100
RECHECK_INTERVAL_SECONDS = 300
MAX_RECHECKS = 60
"""In each cycle, the maximum number of pages that are crawled early because lists have shown them."""

type Batch = Sequence[Page | LinkSource]


class SiteCrawler:
    def __init__(self, fetcher: Fetcher, on_progress: Callable[[int], object]) -> None:
        self.state, self.fetcher, self.on_progress = fetcher.state, fetcher, on_progress
        self.recorder = Recorder(self.state, fetcher.resolver)
        self.throttle = Throttle(self.state, fetcher.fetch_path)
        self.pages, self.link_sources = get_site_pages(self.state.site), get_link_sources(self.state.site)
        self.started_at = time.time()
        self.home_paths = self._list_home_paths()

    def run_cycle(self, deadline: float, force: bool) -> None:
        """Crawl until the monotonic `deadline`. With `force`, start from the home pages even if paused."""
        state = self.state
        ids_by_path = ensure_pages(state.site, self.home_paths)
        home_ids = [ids_by_path[path] for path in self.home_paths]
        is_running = self.throttle.try_resume(force)
        if is_running and (force or self._is_home_due()):
            self._crawl_home_pages(home_ids)
        policy.apply_policy(state, self.fetcher.robots)
        scheduling.schedule_flagged_pages(state.site)
        root_sitemaps = map(
            LinkTarget, sitemaps.list_root_sitemaps(self.fetcher.robots, self.fetcher.resolver)
        )
        sitemap_ids = self.recorder.frontier.get_link_source_ids(root_sitemaps, depth=0)
        if self.link_sources.filter(pk__in=sitemap_ids, is_reachable=False).exists():
            self.recorder.frontier.mark_reachable((), sitemap_ids)

        if is_running:
            self._recheck_shown_pages(deadline)
        # Reconciliation may make more pages reachable, which are then due.
        for _ in range(3):
            if is_running:
                self._crawl_batches(self._iter_due_batches(), deadline)
            if confirmation.admit_sitemap_pages(state):
                self.recorder.request_reconciliation()
            if not state.needs_reconciliation:
                break
            if reconcile_site(state, home_ids, sitemap_ids):
                self.recorder.schedule_later_index_pages()
        if self.pages.filter(title_due__lte=time.time()).exists():
            interval = compute_recrawl_interval(self.pages.exclude(title_due=None).count() // 10)
            trusted_pages.refresh_titles(state.site, max(deadline, time.monotonic() + 2), interval)

        is_complete = is_running and not self._has_due_targets()
        if is_complete and not state.public_routes:
            policy.initialize_public_routes(state)
        self._update_home_error(home_ids[0])
        retention.finish_cycle(state, home_ids[0], is_complete)
        state.save(update_fields=CrawlState.CYCLE_FIELDS)

    def _has_due_targets(self) -> bool:
        return any(
            rows.filter(due_at__lte=self.started_at).exists() for rows in (self.pages, self.link_sources)
        )

    def _recheck_shown_pages(self, deadline: float) -> None:
        """Crawl the pages that lists have shown, since one can become private without any signal."""
        shown_pages = self.pages.filter(
            impressions__isnull=False,
            status__in=(Status.PUBLIC, Status.ALLOWED),
            crawled_at__lt=self.started_at - RECHECK_INTERVAL_SECONDS,
        )
        # Most of the cycle, and half of a rate limit, are left for new pages.
        max_count = min(MAX_RECHECKS, self.state.request_limit // 2 or MAX_RECHECKS)
        if batch := list(shown_pages.order_by("-impressions__count", "id")[:max_count]):
            now = time.monotonic()
            self._crawl_batches([batch], now + (deadline - now) / 4)
            crawled_ids = [page.pk for page in batch if page.crawled_at >= self.started_at]
            ImpressionCount.objects.filter(page__in=crawled_ids).delete()

    def _crawl_batches(self, batches: Iterable[Batch], deadline: float) -> None:
        for batch in batches:
            results: list[CrawledTarget] = []
            for target in batch:
                if is_finished := self.throttle.is_stopped or time.monotonic() >= deadline:
                    break
                if isinstance(target, Page):
                    results += self.throttle.submit_result(target, self.fetcher.fetch_page(target))
                    self.on_progress(1)
                else:
                    results += self.throttle.submit_result(target, self.fetcher.fetch_link_source(target))
            self.recorder.store_results(results + self.throttle.flush_results())
            if is_finished:
                return

    def _iter_due_batches(self) -> Iterator[Batch]:
        """Yield non-empty batches of pages and of link sources in turn, until nothing is due."""
        priority = Case(When(due_at=scheduling.DUE_FIRST, then=0), default=1)
        pages = self.pages.filter(due_at__lte=self.started_at).order_by(
            priority, "-visits", "crawled_at", "depth", "id"
        )
        sources = self.link_sources.filter(due_at__lte=self.started_at).order_by("due_at", "id")
        page_queues = [pages]
        if translations := self._build_translation_filter():
            # Breadth first across many languages, it would be long before any of them had an item.
            urgent = Q(due_at=scheduling.DUE_FIRST) | Q(visits__gt=0) | (Q(crawled_at=0) & ~translations)
            page_queues.insert(0, pages.filter(urgent))
        queue: list[int] = []
        while queue or self._has_due_targets():
            # Sorting a long queue costs as much as many requests.
            for candidates in page_queues:
                queue = queue or list(candidates.values_list("id", flat=True)[:3000])
            page_ids, queue = queue[:BATCH_SIZE], queue[BATCH_SIZE:]
            for rows in pages.filter(pk__in=page_ids), sources[:20]:
                if batch := list(rows):
                    yield batch  # type: ignore[misc]

    def _build_translation_filter(self) -> Q:
        """Match the paths that have the prefix of a language other than the default. Empty if none can."""
        default_language, condition = normalize_language(settings.LANGUAGE_CODE), Q()
        for path in self.home_paths[1:]:
            if get_path_language(path) != default_language:
                condition |= Q(path__startswith=path)
        return condition

    def _list_home_paths(self) -> list[str]:
        """Return the path of the home page, and of each language's."""
        prefix = self.fetcher.resolver.prefix
        paths = [f"{prefix}/"]
        has_prefixes, prefixes_default = is_language_prefix_patterns_used(settings.ROOT_URLCONF)
        if has_prefixes:
            codes = [
                code for code, _ in settings.LANGUAGES if prefixes_default or code != settings.LANGUAGE_CODE
            ]
            language_paths = [f"{prefix}/{code}/" for code in codes]
            if settings.LANGUAGES == global_settings.LANGUAGES:
                # Django's default has a hundred languages: take those that are visited or linked.
                language_paths = list(bulk.lookup_ids(Page, self.state.site, language_paths))
            paths += language_paths
        return paths

    def _is_home_due(self) -> bool:
        state = self.state
        return (
            time.time() - state.home_crawled_at >= HOME_INTERVAL_SECONDS
            or bool(state.home_error)
            or state.robots_failed
            or not is_allowed_host(urlsplit(state.origin).netloc)
            or confirmation.is_probe_state_stale(state)
        )

    def _crawl_home_pages(self, home_ids: list[int]) -> None:
        """Connect the probe, and request robots.txt and the home pages."""
        state, fetcher = self.state, self.fetcher
        fetcher.client.origin = hosts.find_origin(state.site)
        confirmation.update_probe_state(fetcher)
        fetcher.refresh_robots()
        policy.apply_policy(state, fetcher.robots)
        if (unreachable := self.pages.filter(pk__in=home_ids, is_reachable=False)).exists():
            with database.atomic():
                unreachable.update(is_reachable=True)
                self.recorder.request_reconciliation()
        for page in self.pages.filter(pk__in=home_ids).order_by("path"):
            result = fetcher.fetch_page(page, is_home=page.pk == home_ids[0])
            self.recorder.store_results([(page, result)])
            self.throttle.offer_control_page(page, result)
        state.origin, state.home_crawled_at = fetcher.client.origin, time.time()

    def _update_home_error(self, home_id: int) -> None:
        state, page = self.state, self.pages.get(pk=home_id)
        had_error = bool(state.home_error)
        for _ in range(10):
            if page.reason in REDIRECT_REASONS and page.points_to:
                page = self.pages.filter(pk=page.points_to).first() or page
        if not is_allowed_host(urlsplit(state.origin).netloc):
            state.home_reason = Reason.REFUSED
            state.home_error = f"ALLOWED_HOSTS does not hold the host of {state.origin}."
        elif state.robots_txt is None:
            state.home_reason = Reason.ERROR
            state.home_error = (
                f"{state.origin}{self.fetcher.resolver.prefix}/robots.txt answers with an error."
            )
        else:
            state.home_reason = Reason.ERROR if page.error_count else page.disallow_reason or page.reason
            state.home_error = (
                f"{state.origin}{page.path}: {describe_failure(page)}" if state.home_reason else ""
            )
        if had_error and not state.home_error:
            # The home page's failure has probably affected the URLs that were crawled meanwhile.
            self.pages.filter(was_public=True, disallow_reason="").exclude(reason="", error_count=0).update(
                due_at=0
            )
            self.link_sources.filter(is_reachable=True).exclude(reason="").update(due_at=0)
