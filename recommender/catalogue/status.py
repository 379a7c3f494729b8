"""Derives a page's status from its other columns."""

from django.db.models import Case, Q, QuerySet, Value, When
from django.utils.translation import gettext as _

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.secret_paths import is_masked
from recommender.models.pages import (
    RECOMMENDABLE_STATUSES,
    Audience,
    CrawlState,
    LinkSource,
    Page,
    PageQuerySet,
    ProbeStatus,
    Reason,
    Status,
)
from recommender.url_normalization import is_recordable

_PASSES_CRAWL = Q(crawled_at__gt=0, reason="", disallow_reason="")
REDIRECT_REASONS = (Reason.MOVED, Reason.REDIRECT)
OVERRIDABLE_REASONS = ("", Reason.NOINDEX, Reason.PRIVATE)
"""The request gave an anonymous visitor the page, so an editor may allow it."""

NEEDS_CREDENTIALS = Q(
    audience=Audience.AUTHENTICATED,
    site__in=CrawlState.objects.filter(has_anonymous_views=True).values("site"),
)
# The crawl passed, but a proxy may restrict the page.
_UNCONFIRMED = Q(probe_status=ProbeStatus.UNCONFIRMED) | NEEDS_CREDENTIALS
# A members' page may answer 404 to the crawler, so only a formerly public page counts as deleted.
_DELETED = Q(reason__in=(Reason.GONE, Reason.MOVED, Reason.RENAMED), was_public=True)
# Known only from a link, with no evidence that the page exists.
_UNVERIFIED_LINK = Q(added_at=0, is_reachable=True, disallow_reason="") & ~Q(
    reason__in=(Reason.LOGIN, Reason.PASSWORD, Reason.PROXY, Reason.NOINDEX, Reason.PRIVATE)
)
_TRUSTED = Q(trusted=True) & (Q(title_due__gt=0) | ~(_DELETED | _UNVERIFIED_LINK))
# The database evaluates this, so a cycle cannot overwrite a concurrent withdrawal.
_STATUS = Case(
    When(disallow_reason=Reason.EXCLUDED, then=Value(Status.HIDDEN.value)),
    When(merged_into__isnull=False, then=Value(Status.MERGED.value)),
    When(Q(withdrawn=True) | Q(is_unpublished=True), then=Value(Status.HIDDEN.value)),
    When(_PASSES_CRAWL & Q(is_reachable=True) & ~_UNCONFIRMED, then=Value(Status.PUBLIC.value)),
    When(_TRUSTED, then=Value(Status.TRUSTED.value)),
    When(allowed=True, crawled_at__gt=0, reason__in=OVERRIDABLE_REASONS, then=Value(Status.ALLOWED.value)),
    When(~Q(reason="", disallow_reason=""), then=Value(Status.HIDDEN.value)),
    When(is_reachable=True, crawled_at__gt=0, then=Value(Status.HIDDEN.value)),
    When(Q(is_reachable=True) | Q(allowed=True), then=Value(Status.QUEUED.value)),
    default=Value(Status.UNFOUND.value),
)


def get_site_pages(site: str) -> PageQuerySet:
    return Page.objects.filter(site=site)


def get_link_sources(site: str) -> QuerySet[LinkSource]:
    return LinkSource.objects.filter(site=site)


def get_sitemap_page_ids(site: str) -> set[int]:
    sitemaps = get_link_sources(site).filter(index_path="", is_reachable=True, reason="")
    return {
        pk for links in sitemaps.values_list("links", flat=True) for pk in database.unpack_integers(links)
    }


def update_status(pages: QuerySet[Page]) -> bool:
    """Update the status of `pages`, and return whether that changed what may be recommended."""
    stale = list(
        pages.annotate(new_status=_STATUS).exclude(status=_STATUS).values_list("id", "status", "new_status")
    )
    bulk.update_rows(Page.objects.all(), (row[0] for row in stale), status=_STATUS)
    return any(not {*RECOMMENDABLE_STATUSES, Status.MERGED}.isdisjoint(statuses) for _, *statuses in stale)


def describe_failure(page: Page) -> str:
    """Return a sentence on why `page` failed its last crawl; empty if it passed."""
    if page.disallow_reason and not (page.allowed and page.reason):
        return str(Reason(page.disallow_reason).label)
    if not (reason := page.reason or (Reason.ERROR if page.error_count else "")):
        return ""
    return f"{Reason(reason).label} ({page.detail})" if page.detail else str(Reason(reason).label)


def explain_exclusion(page: Page) -> str:
    """Return a sentence on why `page` is not recommended; empty if it is."""
    if not is_recordable(page.path):
        return str(Reason.EXCLUDED.label)
    if page.status in RECOMMENDABLE_STATUSES:
        return ""
    if page.status == Status.MERGED:
        return _("It is a variant or an old name of another page, which is shown in its place.")
    if page.withdrawn or page.is_unpublished:
        return _("It was withdrawn.")
    if page.status == Status.QUEUED:
        return _("It is waiting for its check.")
    if is_masked(page.path):
        return _("Its address may contain a secret, and no public page links to it.")
    if page.reason or page.disallow_reason:
        return describe_failure(page)
    if not page.is_reachable:
        return _("No public page links to it, and it is not in the sitemap.")
    if page.probe_status == ProbeStatus.UNCONFIRMED:
        return _("The worker could not request it through the site's proxy, which may restrict it.")
    return _("Every visitor who opened it sent credentials, so a proxy seems to restrict it.")


def can_allow(page: Page) -> bool:
    """Return whether an allow override can make `page` recommendable, as of its last crawl."""
    is_hidden = page.status not in (*RECOMMENDABLE_STATUSES, Status.MERGED)
    is_requestable = is_recordable(page.path) and not is_masked(page.path)
    return is_hidden and is_requestable and page.reason in OVERRIDABLE_REASONS and not page.error_count
