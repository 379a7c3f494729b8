"""Crawl cycles over all of this project's sites."""

import time
from collections.abc import Callable
from contextlib import closing

from django.db.models import QuerySet

from recommender.catalogue import hosts, scheduling
from recommender.catalogue.crawler.fetcher import Fetcher
from recommender.catalogue.crawler.site_crawler import SiteCrawler
from recommender.catalogue.pages import get_known_hosts
from recommender.catalogue.signals import crawl_finished
from recommender.models.pages import CrawlState, Host, LinkSource, Page, Status
from recommender.progress import create_progress_bar
from recommender.time_units import MINUTE
from recommender.url_normalization import MAIN_SITE, is_local_site, list_configured_hosts, normalize_host

CYCLE_SECONDS = 20
MAX_FIRST_CRAWL_SECONDS = 2 * MINUTE
"""The command then mines what it has, so that a large site has links within minutes."""


def run_crawl_cycle(
    seconds: float = CYCLE_SECONDS, again: bool = False, on_progress: Callable[[int], object] = lambda _: None
) -> int:
    """Crawl the due URLs for about `seconds`, and return the number of in-process requests.

    With `again`, the home pages, the hidden pages and the oldest ones are due regardless of their age.
    """
    deadline = time.monotonic() + seconds
    Host.objects.get_or_create(name=MAIN_SITE, defaults={"site": MAIN_SITE})
    hosts.register_site_id()
    hosts.register_hosts([normalize_host(name) for name in list_configured_hosts()])
    sites = _list_local_sites()
    for site in sites.difference(CrawlState.objects.values_list("site", flat=True)):
        CrawlState.objects.get_or_create(site=site)
    states = list(CrawlState.objects.filter(site__in=sites).order_by("crawled_at"))
    request_count = 0
    for index, state in enumerate(states):
        remaining_seconds = deadline - time.monotonic()
        if index and remaining_seconds <= 0:
            break
        # Most sites are idle, and leave their share to the next.
        share = remaining_seconds if index == len(states) - 1 else remaining_seconds / 2
        scheduling.reset_future_times(state)
        if again:
            scheduling.request_site_recrawl(state.site)
        with closing(Fetcher(state)) as fetcher:
            SiteCrawler(fetcher, on_progress).run_cycle(time.monotonic() + share, force=again)
        request_count += fetcher.client.request_count
    crawl_finished.send(None)
    return request_count


def crawl_until_complete() -> int:
    """Run cycles with a progress bar until no URL is new, for about MAX_FIRST_CRAWL_SECONDS at most.

    Return the number of in-process requests.
    """
    deadline = time.monotonic() + MAX_FIRST_CRAWL_SECONDS
    with create_progress_bar("Crawling", unit=" pages") as bar:
        total_count = request_count = run_crawl_cycle(CYCLE_SECONDS, again=True, on_progress=bar.update)
        new_sources = LinkSource.objects.filter(site__in=_list_local_sites(), is_reachable=True, crawled_at=0)
        while request_count and time.monotonic() < deadline:
            if not (queued_count := get_queued_pages().count()) and not new_sources.exists():
                break
            bar.total = bar.n + queued_count
            request_count = run_crawl_cycle(CYCLE_SECONDS, on_progress=bar.update)
            total_count += request_count
    return total_count


def get_queued_pages() -> QuerySet[Page]:
    """Return this project's pages that are waiting for their first crawl."""
    return Page.objects.filter(site__in=_list_local_sites(), status=Status.QUEUED)


def _list_local_sites() -> set[str]:
    known_hosts = get_known_hosts()
    return {site for site in set(known_hosts.values()) if is_local_site(site, known_hosts)}
