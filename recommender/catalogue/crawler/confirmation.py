"""Tracks whether the probe works, and what may be recommended while it does not."""

import time

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.crawler.fetcher import Fetcher
from recommender.catalogue.crawler.probe import is_probe_required
from recommender.catalogue.status import get_site_pages, get_sitemap_page_ids
from recommender.models.pages import CrawlState, ProbeStatus
from recommender.time_units import DAY

OUTAGE_SECONDS = DAY
"""For this long after it last worked, a failing probe is an outage that new pages wait for."""


def is_probe_state_stale(state: CrawlState) -> bool:
    """Return whether the settings have turned the probe on or off since `state` was stored."""
    return is_probe_required() != bool(state.probe_origin or state.probe_error)


def update_probe_state(fetcher: Fetcher) -> None:
    """Connect the probe of `fetcher`, store the outcome, and schedule the pages that it affects."""
    state, is_required = fetcher.state, is_probe_required()
    old_origin, old_error = state.probe_origin, state.probe_error
    if is_required:
        state.probe_error = fetcher.connect_probe()
    else:
        fetcher.close()
        fetcher.probe, state.probe_error, state.public_robots_txt = None, "", ""
    state.probe_origin = fetcher.probe.origin if fetcher.probe else ""
    scheduled = get_site_pages(state.site).exclude(due_at=None)
    with database.atomic():
        if state.probe_origin:
            state.probe_confirmed_at = time.time()
            if not old_origin:
                scheduled.exclude(probe_status=ProbeStatus.PASSED).update(due_at=0)
        elif not is_required and (old_origin or old_error):
            scheduled.exclude(probe_status__in=("", ProbeStatus.PASSED)).update(due_at=0)
        state.save(update_fields=["probe_origin", "probe_error", "probe_confirmed_at"])


def admit_sitemap_pages(state: CrawlState) -> bool:
    """Where no probe works, accept the sitemap as evidence that a page is public. Return whether any was."""
    if not state.probe_error or time.time() - state.probe_confirmed_at < OUTAGE_SECONDS:
        return False
    pages = get_site_pages(state.site).filter(probe_status=ProbeStatus.UNCONFIRMED, reason="")
    page_ids = get_sitemap_page_ids(state.site).intersection(pages.values_list("id", flat=True))
    return bool(bulk.update_rows(pages, page_ids, probe_status=""))
