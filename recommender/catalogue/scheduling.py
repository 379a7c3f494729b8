"""Makes pages due ahead of their usual interval."""

import time

from recommender.catalogue import bulk
from recommender.models.pages import CrawlState, Host, LinkSource, Page, Status
from recommender.time_units import DAY, MINUTE, WEEK

DUE_FIRST = -1
"""A `due_at` value that sorts before all others."""
MAX_FORCED_RECRAWLS = 500


def request_site_recrawl(site: str | None = None) -> None:
    """Make the home pages, the hidden pages and the oldest others due, in `site` or in every site."""
    scope = {} if site is None else {"site": site}
    CrawlState.objects.filter(**scope).update(home_crawled_at=0, paused_until=0)
    pages, sources = Page.objects.filter(**scope), LinkSource.objects.filter(**scope)
    # A path that has no due time is known only from visits, and is never requested.
    pages.filter(due_at__gt=0, status=Status.HIDDEN).update(due_at=0)
    for rows, column, order in (
        (pages, "due_at", "crawled_at"),
        (pages, "title_due", "title_due"),
        (sources, "due_at", "crawled_at"),
    ):
        oldest_ids = rows.exclude(**{column: None}).order_by(order).values_list("id", flat=True)
        bulk.update_rows(rows, oldest_ids[:MAX_FORCED_RECRAWLS], **{column: 0})


def schedule_flagged_pages(site: str) -> None:
    """Move the pages that have `needs_recrawl` to the front of the queue."""
    pages = Page.objects.filter(site=site)
    page_ids = list(pages.filter(needs_recrawl=True).values_list("id", flat=True))
    bulk.update_rows(pages, page_ids, needs_recrawl=False)
    for column in "due_at", "title_due":
        bulk.update_rows(pages.exclude(**{column: None}), page_ids, **{column: DUE_FIRST})


def reset_future_times(state: CrawlState) -> None:
    """Make due whatever was scheduled while the system clock was ahead."""
    now = time.time()
    future, max_due_at = now + MINUTE, now + WEEK + DAY
    pages = Page.objects.filter(site=state.site)
    if state.crawled_at <= future and not pages.filter(due_at__gt=max_due_at).exists():
        return
    for rows in pages, LinkSource.objects.filter(site=state.site):
        rows.filter(crawled_at__gt=future).exclude(due_at=None).update(due_at=0, failing_since=0)
    pages.filter(title_due__gt=future).update(title_due=0)
    Host.objects.filter(compared_at__gt=future).update(compared_at=0)
    state.crawled_at = state.home_crawled_at = state.paused_until = 0
    state.probe_confirmed_at = min(state.probe_confirmed_at, now)
    state.is_healthy, state.limits_reached = False, {}
