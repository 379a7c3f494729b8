"""Applies TRUSTED, EXCLUDE and robots.txt to the stored pages whenever one of them changes."""

from collections import defaultdict
from itertools import batched

from django.db.models import Q

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.crawler.sitemaps import RobotsRules
from recommender.catalogue.scheduling import DUE_FIRST
from recommender.catalogue.secret_paths import find_secret_routes, is_masked, lookup_masked_ids, mask_paths
from recommender.catalogue.status import get_link_sources, get_site_pages, update_status
from recommender.catalogue.url_patterns import format_route, resolve_route
from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.digests import compute_digest
from recommender.models.pages import CrawlState, Page, PageQuerySet
from recommender.models.state import State
from recommender.url_normalization import get_path_language, is_recordable


def apply_policy(state: CrawlState, robots: RobotsRules) -> None:
    config = get_config()
    hook = config.TRUSTED_TITLE
    policy = {
        "links": compute_digest([pattern.pattern for pattern in config.EXCLUDE], config.QUERY_PARAMETERS),
        "trusted": compute_digest([pattern.pattern for pattern in config.TRUSTED]),
        "hook": compute_digest(hook is None, getattr(hook, "__qualname__", "")),
        "robots": compute_digest(state.robots_txt, state.public_robots_txt),
    }
    if policy == state.policy_digests:
        return
    pages = get_site_pages(state.site)
    _mask_stored_secrets(state)
    _update_page_flags(pages, robots, hook_changed=policy["hook"] != state.policy_digests.get("hook"))
    if policy["links"] != state.policy_digests.get("links"):
        # Links that were excluded may be valid now.
        pages.filter(due_at__gt=0).update(due_at=0)
    with database.atomic():
        get_link_sources(state.site).filter(is_reachable=True).update(due_at=0)
        update_status(pages)
        # A page's language may have changed even if its status has not.
        State.invalidate_caches()
        state.policy_digests, state.needs_reconciliation = policy, True
        state.save(update_fields=["policy_digests", "needs_reconciliation"])


def initialize_public_routes(state: CrawlState) -> None:
    """Call this after a complete crawl. Masking is irreversible, so a partial list must not be applied."""
    public_pages = get_site_pages(state.site).filter(was_public=True).iter_rows("path")
    state.public_routes = sorted({format_route(resolve_route(path)) for _, path in public_pages})
    if state.public_routes:
        _mask_stored_secrets(state)


def _mask_stored_secrets(state: CrawlState) -> None:
    """Mask the paths that were stored whole: before an upgrade or the first crawl, or while TRUSTED."""
    unreached = get_site_pages(state.site).filter(
        crawled_at=0, added_at__gt=0, is_reachable=False, allowed=False, withdrawn=False
    )
    for batch in batched(unreached.iter_rows("path"), MAX_PARAMETERS):
        ids = {path: pk for pk, path in batch if not is_masked(path) and not get_config().trusts(path)}
        routes = find_secret_routes(ids, state.public_routes)
        # Concurrent writers can have stored a path in both forms.
        masked_paths = mask_paths(routes.keys() - lookup_masked_ids(state.site, routes))
        rows = {ids[path]: (masked_path, routes[path]) for path, masked_path in masked_paths.items()}
        bulk.assign_values(Page, ("path", "title"), rows)


def _update_page_flags(pages: PageQuerySet, robots: RobotsRules, hook_changed: bool) -> None:
    """Set `disallow_reason`, `trusted` and the due times, with one UPDATE for each distinct change."""
    config = get_config()
    has_hook = config.TRUSTED_TITLE is not None
    changes = defaultdict[tuple[tuple[str, object], ...], list[int]](list)
    untrusted_ids = []
    rows = pages.annotate(is_requestable=Q(is_reachable=True) | Q(was_public=True) | Q(allowed=True))
    columns = ("path", "disallow_reason", "is_requestable", "allowed", "trusted", "title_due")
    for pk, path, old_reason, is_requestable, allowed, trusted, title_due in rows.iter_rows(*columns):
        recordable = is_recordable(path)
        reason = robots.get_disallow_reason(path) if is_requestable or not recordable else ""
        if reason != old_reason:
            is_due = is_requestable and (not reason or (allowed and recordable))
            changes[("disallow_reason", reason), ("due_at", 0 if is_due else None)].append(pk)
        if not (recordable and config.trusts(path)) or is_masked(path):
            if trusted or title_due is not None:
                changes[("trusted", False), ("title_due", None)].append(pk)
                untrusted_ids.append(pk)
        elif not has_hook and (not trusted or title_due is not None):
            changes[("trusted", True), ("title_due", None), ("language", get_path_language(path))].append(pk)
        elif has_hook and title_due is None:
            changes[("trusted", True), ("title_due", 0), ("language", get_path_language(path))].append(pk)
        elif has_hook and hook_changed:
            changes[(("title_due", 0),)].append(pk)
    for change, ids in changes.items():
        values = dict(change)
        if language := values.pop("language", ""):
            bulk.update_rows(pages.filter(language=""), ids, language=language)
        bulk.update_rows(pages, ids, **values)
    # A trusted page has not been probed.
    bulk.update_rows(pages.exclude(due_at=None), untrusted_ids, due_at=DUE_FIRST)
