"""Applies Wagtail's page changes to the catalogue immediately."""

import logging
from collections.abc import Callable, Iterable
from copy import copy
from functools import wraps
from itertools import batched
from typing import Any

from django.conf import settings
from django.db import router, transaction
from django.db.models import Q
from django.db.models.signals import post_delete, post_save
from django.dispatch import receiver
from django.utils.encoding import iri_to_uri
from wagtail.models import Page as WagtailPage
from wagtail.models import PageViewRestriction, Site
from wagtail.signals import page_published, page_slug_changed, page_unpublished, post_page_move

from recommender import database
from recommender.catalogue import bulk
from recommender.catalogue.pages import ensure_pages, get_known_hosts, update_pages
from recommender.catalogue.status import get_link_sources, get_site_pages
from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import RECOMMENDABLE_STATUSES, CrawlState, Page, Reason
from recommender.models.state import State
from recommender.url_normalization import MAIN_SITE, normalize_host, normalize_path, resolve_site
lazy from recommender.catalogue.crawler.sitemaps import RobotsRules

logger = logging.getLogger("recommender")


def _suppress_errors(handler: Callable[..., None]) -> Callable[..., None]:
    """Keep exceptions in `handler` out of the editor's transaction. The next crawl applies the change."""

    @wraps(handler)
    def run_handler(instance: Any, raw: bool = False, **kwargs: Any) -> None:
        try:
            if not raw:
                with transaction.atomic(router.db_for_write(type(instance))), database.atomic():
                    handler(instance, **kwargs)
        except Exception as error:
            logger.error("A change in Wagtail was not applied at once: %s.", type(error).__name__)

    return run_handler


@receiver(page_published)
@_suppress_errors
def _handle_publish(page: Any, **kwargs: Any) -> None:
    _sync_visibility(page, descendants=False, withdrawn=False)


@receiver(page_unpublished)
@_suppress_errors
def _handle_unpublish(page: Any, **kwargs: Any) -> None:
    """Wagtail also sends this for each live page that it deletes."""
    for site, path in get_page_locations(page):
        _update_paths(site, [path], is_unpublished=True)
        _recrawl_ancestors(site, path)


@receiver([post_save, post_delete], sender=PageViewRestriction)
@_suppress_errors
def _handle_restriction_change(restriction: Any, origin: Any = None, **kwargs: Any) -> None:
    # A restriction also goes when its page does, which makes nothing public.
    if origin is None or getattr(origin, "model", type(origin)) is PageViewRestriction:
        tree_paths = _find_tree_paths(WagtailPage.objects.filter(pk=restriction.page_id))
        for page in WagtailPage.objects.filter(path__in=tree_paths):
            _sync_visibility(page, descendants=True, withdrawn=False)


@receiver([post_page_move, page_slug_changed])
@_suppress_errors
def _handle_move(page: Any, instance_before: Any = None, url_path_before: str = "", **kwargs: Any) -> None:
    url_path_before = url_path_before or instance_before.url_path
    if url_path_before == page.url_path:
        return
    before = copy(page.specific)
    before.url_path, before.specific = url_path_before, before
    url_paths = list(page.get_descendants(inclusive=True).values_list("url_path", flat=True))
    after = dict(get_page_locations(page))
    for site, old in get_page_locations(before):
        paths = _build_paths(page, old, url_paths)
        if site in after:
            _rename_pages(site, dict(zip(paths, _build_paths(page, after[site], url_paths), strict=True)))
        _update_paths(site, paths, is_unpublished=True)
        _recrawl_ancestors(site, old)
    _sync_visibility(page, descendants=True)


def _rename_pages(site: str, names: dict[str, str]) -> None:
    """Move each page's row to its new path, so that it keeps its visits and list entries, or its withdrawal.

    The old path takes the new path's row, and is merged into the page whether or not it redirects.
    """
    pages = get_site_pages(site)
    movable = pages.filter(
        Q(status__in=RECOMMENDABLE_STATUSES) | Q(withdrawn=True, reason="", merged_into=None)
    )
    moving_ids = {
        path: pk
        for batch in batched(names, MAX_PARAMETERS)
        for path, pk in movable.filter(path__in=batch).values_list("path", "id")
    }
    if not moving_ids:
        return
    state = CrawlState.objects.filter(site=site).first() or CrawlState()
    robots = RobotsRules(state.robots_txt, state.public_robots_txt)
    new_ids = ensure_pages(site, [names[path] for path in moving_ids])
    new_rows, old_rows = {}, {}
    for old, pk in moving_ids.items():
        new = names[old]
        trusted = get_config().trusts(new)
        new_rows[pk] = (
            new,
            robots.get_disallow_reason(new),
            trusted,
            0.0 if trusted and get_config().TRUSTED_TITLE else None,
        )
        old_rows[new_ids[new]] = (old, "", False, None, Reason.RENAMED.value, pk, pk)
    # Paths are unique, so two rows cannot trade them in one step.
    bulk.assign_values(Page, ("path",), {pk: (str(pk),) for pk in old_rows})
    columns = ("path", "disallow_reason", "trusted", "title_due")
    bulk.assign_values(Page, columns, new_rows)
    bulk.assign_values(Page, (*columns, "reason", "points_to", "merged_into"), old_rows)
    State.invalidate_caches()


def _sync_visibility(page: Any, descendants: bool, **visible_values: object) -> None:
    """Hide the pages that are no longer public. Show the others, and set `visible_values` on them."""
    subtree = page.get_descendants(inclusive=True)
    live = (subtree if descendants else subtree.filter(pk=page.pk)).live()
    rows = list(live.values_list("path", "url_path"))
    # `public()` ignores that an alias has its source's restrictions, and adds a condition for each.
    restricted = tuple(_find_tree_paths(WagtailPage.objects.filter(view_restrictions__isnull=False)))
    public_url_paths = [url_path for tree_path, url_path in rows if not tree_path.startswith(restricted)]
    for site, path in get_page_locations(page):
        paths = set(_build_paths(page, path, (url_path for _, url_path in rows)))
        # TRUSTED pages are meant to be behind a login.
        visible = {*_build_paths(page, path, public_url_paths), *filter(get_config().trusts, paths)}
        _update_paths(site, visible, is_unpublished=False, **visible_values)
        _update_paths(site, paths - visible, is_unpublished=True)
        _recrawl_ancestors(site, path)


def _find_tree_paths(pages: Any) -> set[str]:
    """Return the tree paths of `pages`, of their aliases, and of the aliases of those."""
    tree_paths = set[str]()
    while new_paths := set(pages.values_list("path", flat=True)) - tree_paths:
        tree_paths |= new_paths
        pages = WagtailPage.objects.filter(alias_of__in=pages)
    return tree_paths


def get_page_locations(page: Any) -> list[tuple[str, str]]:
    """Return the site and path of `page`; an empty list if it is not routable."""
    site_id, _, url = page.specific.get_url_parts() or (None, None, None)
    path = normalize_path(url) if url else None
    if path is None:
        return []
    served_by = Site.objects.get(pk=site_id)
    site = resolve_site(normalize_host(served_by.hostname), get_known_hosts())
    if site is None and served_by.is_default_site:
        site = MAIN_SITE
    return [] if site is None else [(site, path)]


def _build_paths(root: Any, path: str, url_paths: Iterable[str]) -> list[str]:
    """Return the paths of Wagtail's `url_paths` when `root` is at `path`. `get_url` is far slower."""
    suffixes = (url_path.removeprefix(root.url_path) for url_path in url_paths)
    paths = (f"{path.rstrip('/')}/{iri_to_uri(suffix)}" if suffix else path for suffix in suffixes)
    append_slash = getattr(settings, "WAGTAIL_APPEND_SLASH", True)
    return [
        child_path if append_slash or child_path == path else child_path.rstrip("/") for child_path in paths
    ]


def _update_paths(site: str, paths: Iterable[str], **values: object) -> None:
    for batch in batched(paths, MAX_PARAMETERS):
        update_pages(get_site_pages(site).filter(path__in=batch), needs_recrawl=True, **values)


def _recrawl_ancestors(site: str, path: str) -> None:
    """Schedule a recrawl of the ancestors of `path`, whose links to it may have changed."""
    ancestor_paths = [path[:end] for at, letter in enumerate(path) if letter == "/" for end in (at, at + 1)]
    get_site_pages(site).filter(path__in=ancestor_paths).update(needs_recrawl=True)
    get_link_sources(site).filter(is_reachable=True, index_path__in=ancestor_paths).update(due_at=0)
