"""Findings about the crawl and the pages that it found."""

import time
from collections.abc import Iterator

from django.db.models import Q
from django.utils.translation import gettext as _

from recommender.catalogue.pages import get_known_hosts
from recommender.catalogue.status import describe_failure, get_link_sources, get_site_pages
from recommender.health.findings import Figures, Finding, format_cause
from recommender.models.pages import RECOMMENDABLE_STATUSES, CrawlState, Page, ProbeStatus, Reason, Status
from recommender.pipeline import status
from recommender.time_units import DAY, WEEK
from recommender.url_normalization import SITE_ID_PREFIX, get_mount_prefix, is_local_site, resolve_site

MAX_REPORTED_SITES = 10
MAX_EXAMPLES = 3


def check_catalogue(figures: Figures) -> Iterator[Finding]:
    known_hosts = get_known_hosts()
    default_site = resolve_site("", known_hosts) or ""
    states = list(CrawlState.objects.defer("robots_txt", "public_robots_txt").order_by("site"))
    local_states = [state for state in states if is_local_site(state.site, known_hosts)]
    findings = [
        finding
        for state in local_states
        for check in (_check_home_page, _check_probe, _check_backoff, _check_limits, _check_sitemaps)
        if (finding := check(state))
    ]
    yield from findings[:MAX_REPORTED_SITES]
    if default_site and not local_states:
        message = _("This project shares its database with another SITE_ID, and has not been crawled.")
        yield Finding("site_id", "error", message, _("Run the worker with this project's settings too."))
    foreign_sites = {state.site for state in states} - {state.site for state in local_states}
    yield from _check_failing_pages(foreign_sites)
    yield _check_page_count(figures, foreign_sites)


def _check_home_page(state: CrawlState) -> Finding | None:
    if not state.home_error:
        return None
    message = _("The home page of {origin} cannot be crawled: {cause}")
    message = message.format(origin=state.origin, cause=format_cause(state.home_error))
    pages = get_site_pages(state.site)
    # A members-only site needs no public home page.
    if pages.filter(status=Status.TRUSTED).exists():
        return Finding("home", "ok", f"{message} {_('Pages in `TRUSTED` are shown all the same.')}")
    has_public_pages = pages.filter(status=Status.PUBLIC).exists()
    if state.home_reason == Reason.GONE:
        if has_public_pages:
            return None
        fix = _("The crawl needs a starting point. Add a home page that links to your pages, or a sitemap.")
    elif state.home_reason == Reason.ERROR:
        fix = _("Fix the error. The worker tries again in each cycle.")
    else:
        fix = _(
            "Open it to visitors who are not logged in, and to search engines. If the address is wrong, "
            "set `SITE_URL`. For a members-only site, list its pages in `TRUSTED`."
        )
    is_secondary = state.site and not state.site.startswith(SITE_ID_PREFIX)
    return Finding("home", "warning" if is_secondary or has_public_pages else "error", message, fix)


def _check_probe(state: CrawlState) -> Finding | None:
    if not state.probe_error:
        return None
    held_count = (
        get_site_pages(state.site)
        .filter(probe_status=ProbeStatus.UNCONFIRMED, status=Status.HIDDEN, reason="")
        .count()
    )
    message = _(
        "The worker cannot reach {origin} through its proxy, to see which pages that restricts: {cause} "
        "Until it can, a new page is recommended only if it is in the sitemap. Pages held back: {n:,}."
    ).format(origin=state.origin, cause=format_cause(state.probe_error), n=held_count)
    fix = _(
        "Set `SITE_URL` to the site's public address, and let the worker's requests through any firewall or "
        "bot protection. Or add a sitemap. If no proxy restricts any path, set `PROBE_PUBLIC_URLS` to False."
    )
    return Finding("probe", "warning", message, fix)


def _check_backoff(state: CrawlState) -> Finding | None:
    if not state.control_path:
        return None
    message = _("The crawl of {origin} is paused, because many pages began to fail together.")
    fix = _(
        "It resumes by itself, more slowly. If a rate limit is the cause, you can exempt requests that have "
        '`META["recommender.stranger"]`, and at the proxy the user agent django-recommender.'
    )
    return Finding("backoff", "warning", message.format(origin=state.origin), fix)


def _check_limits(state: CrawlState) -> Finding | None:
    # A limit that still applies is reached again in each recrawl, at least weekly.
    patterns = [pattern for pattern, at in state.limits_reached.items() if at > time.time() - WEEK - DAY]
    if not patterns:
        return None
    message = _("The crawl of {origin} reached its limit for {patterns}, and follows no more such links.")
    message = message.format(
        origin=state.origin, patterns=", ".join(f"`{pattern}`" for pattern in patterns[:5])
    )
    fix = _(
        "If these are real pages, list them in a sitemap. If not, as in a calendar, add them to `EXCLUDE`."
    )
    return Finding("limit", "warning", message, fix)


def _check_sitemaps(state: CrawlState) -> Finding | None:
    sitemaps = get_link_sources(state.site).filter(index_path="", is_reachable=True, crawled_at__gt=0)
    # The default path is only a guess, unless it has worked.
    is_absent = Q(path=f"{get_mount_prefix()}/sitemap.xml", digest=0, reason__in=(Reason.GONE, Reason.LOGIN))
    failed = sitemaps.exclude(reason="", error_count=0).exclude(is_absent).order_by("id")[:MAX_EXAMPLES]
    if not failed:
        return None
    causes = " ".join(
        f"{sitemap.path}: {sitemap.detail or sitemap.get_reason_display()}." for sitemap in failed
    )
    message = _("A sitemap of {origin} cannot be read. {causes}").format(origin=state.origin, causes=causes)
    fix = _(
        "Serve it through Django as a sitemap, an RSS or Atom feed, or a list of URLs. Or stop naming it."
    )
    return Finding("sitemap", "warning", message, fix)


def _check_failing_pages(foreign_sites: set[str]) -> Iterator[Finding]:
    pages = Page.objects.exclude(site__in=foreign_sites).filter(is_reachable=True, error_count__gt=0)
    if count := pages.count():
        examples = pages.order_by("-visits", "id")[:MAX_EXAMPLES]
        causes = " ".join(f"{page.path}: {describe_failure(page)}" for page in examples)
        message = _("Pages that answer with an error: {n:,}. {causes}").format(n=count, causes=causes)
        fix = _("Fix the errors. A page that worked before stays recommended until it has failed for a day.")
        yield Finding("failing", "warning", message, fix)


def _check_page_count(figures: Figures, foreign_sites: set[str]) -> Finding:
    pages = Page.objects.exclude(site__in=foreign_sites)
    figures["pages"] = page_count = pages.filter(status__in=RECOMMENDABLE_STATUSES).count()
    figures["pages_waiting"] = queued_count = pages.filter(status=Status.QUEUED).count()
    message = _("Recommendable pages: {n:,}.").format(n=page_count)
    if queued_count:
        message += " " + _("Waiting to be crawled: {n:,}.").format(n=queued_count)
    if page_count > 1:
        return Finding("pages", "ok", message)
    if queued_count:
        return Finding("pages", "waiting", message, _("The worker continues the crawl."))
    if status.get_leases()["check"].finished is None:
        return Finding(
            "pages", "waiting", _("No page has been crawled yet."), _("The worker does this first.")
        )
    message = (
        _("The crawler found only one public page.") if page_count else _("The crawler found no public page.")
    )
    fix = _("Link to your pages from the home page or a sitemap. The dashboard says why each is hidden.")
    return Finding("pages", "error", message, fix)
