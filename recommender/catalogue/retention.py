"""Purges the paths that a week of complete, healthy crawls has not reached. They may contain secrets."""

import time
from collections import Counter
from itertools import batched

from django.db.models import F, Q

from recommender import database
from recommender.catalogue.secret_paths import is_masked
from recommender.catalogue.status import get_link_sources, get_site_pages
from recommender.catalogue.url_patterns import format_route, resolve_route
from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import CrawlState, PurgedPattern, Reason, Status
from recommender.models.state import State
from recommender.time_units import DAY, HOUR, WEEK

MAX_PURGED_PAGES = 20_000
MAX_CLOCK_STEP = 2 * DAY
"""A jump of the system clock must not purge a week of paths."""


def finish_cycle(state: CrawlState, home_id: int, complete: bool) -> None:
    """End a cycle. The retention clock advances only between two complete, healthy cycles."""
    now = time.time()
    is_new_hour = now // HOUR != state.crawled_at // HOUR
    pages = get_site_pages(state.site)
    # A site that never had a home page is reached through its sitemap.
    missing_home = pages.filter(pk=home_id, reason=Reason.GONE, was_public=False)
    has_entry_point = not state.home_error or (
        missing_home.exists() and pages.filter(status=Status.PUBLIC).exists()
    )
    healthy = complete and has_entry_point and not state.robots_failed and not _has_recent_errors(state.site)
    if healthy and state.is_healthy:
        state.retention_clock += min(max(0, now - state.crawled_at), MAX_CLOCK_STEP)
    state.is_healthy, state.crawled_at = healthy, now
    if is_new_hour:
        _purge_pages(state)


def _has_recent_errors(site: str) -> bool:
    """Return whether errors may be hiding links. A permanently broken page must not stop the clock."""
    if get_link_sources(site).filter(is_reachable=True, error_count__gt=0).exclude(digest=0).exists():
        return True
    return (
        get_site_pages(site)
        .filter(due_at__isnull=False, is_reachable=True, was_public=True, error_count__range=(1, 10))
        .exists()
    )


def _purge_pages(state: CrawlState) -> None:
    pages = get_site_pages(state.site)
    never_found = Q(
        was_public=False,
        trusted=False,
        merged_into=None,
        last_reachable_clock__lt=state.retention_clock - WEEK,
    )
    # Other pages are kept while a stored visit may refer to them.
    window = max(WEEK, get_config().WINDOW_DAYS * DAY)
    unused = Q(last_reachable_clock__lt=state.retention_clock - window) & (
        Q(trusted=False) | Q(added_at__gt=0, added_at__lt=time.time() - window)
    )
    old = pages.filter(
        never_found | (unused & Q(visits=0)), is_reachable=False, allowed=False, withdrawn=False
    )
    for batch in batched(old[:MAX_PURGED_PAGES], MAX_PARAMETERS):
        patterns = Counter(
            page.title if is_masked(page.path) else format_route(resolve_route(page.path))
            for page in batch
            if not (page.was_public or page.trusted)
        )
        with database.atomic():
            # The conditions apply again, so that a concurrent withdrawal is not deleted.
            old.filter(pk__in=[page.pk for page in batch]).delete()
            for pattern, count in patterns.items():
                PurgedPattern.objects.get_or_create(pattern=pattern)
                PurgedPattern.objects.filter(pattern=pattern).update(count=F("count") + count)
            if patterns.total() < len(batch):
                State.invalidate_caches()
    get_link_sources(state.site).filter(is_reachable=False, crawled_at__lt=time.time() - WEEK).delete()
