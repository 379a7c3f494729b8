"""Hides pages that only visitors with a proxy's credentials open. The probe may be on its allow list."""

from collections.abc import Iterable, Mapping
from itertools import batched

from django.db.models import Q

from recommender.catalogue.pages import update_pages
from recommender.catalogue.status import get_site_pages
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import Audience, CrawlState

_CREDENTIAL_KEYS = frozenset(
    {
        "REMOTE_USER",
        "HTTP_AUTHORIZATION",
        "HTTP_REMOTE_USER",
        "HTTP_X_REMOTE_USER",
        "HTTP_X_FORWARDED_USER",
        "HTTP_X_FORWARDED_EMAIL",
        "HTTP_X_AUTH_REQUEST_USER",
        "HTTP_X_AUTH_REQUEST_EMAIL",
        "HTTP_X_AUTHENTIK_USERNAME",
        "HTTP_X_WEBAUTH_USER",
        "HTTP_X_POMERIUM_JWT_ASSERTION",
        "HTTP_X_AMZN_OIDC_IDENTITY",
        "HTTP_X_GOOG_AUTHENTICATED_USER_ID",
        "HTTP_X_MS_CLIENT_PRINCIPAL_ID",
        "HTTP_CF_ACCESS_AUTHENTICATED_USER_EMAIL",
        "HTTP_TAILSCALE_USER_LOGIN",
    }
)


def has_credentials(meta: Mapping[str, object]) -> bool:
    """Return whether the `request.META` has an Authorization header or an authenticating proxy's user."""
    return any(map(meta.get, _CREDENTIAL_KEYS))


def record_page_views(site: str, page_views: Iterable[tuple[int, bool]]) -> None:
    """Update `Page.audience` from (page id, has credentials) pairs."""
    page_ids: dict[Audience, set[int]] = {Audience.AUTHENTICATED: set(), Audience.ANONYMOUS: set()}
    for page_id, is_authenticated in page_views:
        page_ids[Audience.AUTHENTICATED if is_authenticated else Audience.ANONYMOUS].add(page_id)
    pages, needs_reconciliation = get_site_pages(site), False
    # A change of these pages' audience can change which pages are reachable.
    affects_links = Q(audience=Audience.AUTHENTICATED) | Q(is_reachable=False, was_public=True)
    for audience, ids in page_ids.items():
        for batch in batched(ids, MAX_PARAMETERS):
            outdated = pages.filter(pk__in=batch, audience__lt=audience)
            if changed_ids := list(outdated.values_list("id", flat=True)):
                changed = pages.filter(pk__in=changed_ids)
                if audience == Audience.AUTHENTICATED or changed.filter(affects_links).exists():
                    needs_reconciliation = True
                update_pages(changed, audience=audience)
    mixed_site = CrawlState.objects.filter(site=site, has_anonymous_views=True)
    if page_ids[Audience.ANONYMOUS] and not mixed_site.exists():
        CrawlState.objects.update_or_create(site=site, defaults={"has_anonymous_views": True})
        update_pages(pages.filter(audience=Audience.AUTHENTICATED), audience=Audience.AUTHENTICATED)
        needs_reconciliation = True
    if needs_reconciliation:
        mixed_site.update(needs_reconciliation=True)
