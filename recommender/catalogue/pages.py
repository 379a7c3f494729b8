"""Creates and updates pages. Web processes import this module, so it must not import the crawler."""

import time
from collections.abc import Callable, Collection, Mapping
from itertools import batched
from urllib.parse import urlsplit

from django.db.models import QuerySet

from recommender import database
from recommender.catalogue import bulk, trusted_pages
from recommender.catalogue.page_types import apply_type_overrides
from recommender.catalogue.secret_paths import find_secret_routes, lookup_masked_ids, mask_paths
from recommender.catalogue.status import get_site_pages, update_status
from recommender.conf import get_config
from recommender.database import MAX_PARAMETERS
from recommender.models.pages import RECOMMENDABLE_STATUSES, CrawlState, Host, Page, Status
from recommender.models.state import State
from recommender.url_normalization import (
    MAIN_SITE,
    get_path_language,
    get_site_id_key,
    is_local_site,
    normalize_host,
    normalize_path,
    resolve_site,
)

MAX_PAGES = 1_000_000
"""The maximum number of pages of one site."""
MAX_UNREACHABLE_PAGES = 50_000
MAX_TRUSTED_PAGES = 250_000
"""Live traffic adds no paths while this many are unreachable, or are only trusted."""

_NEW_PAGE_COLUMNS = (
    *("depth", "last_reachable_clock", "added_at", "title"),
    *("status", "trusted", "title_due", "language"),
)


class PageLimitError(ValueError):
    pass


def get_or_create_page_ids(
    site: str, served: Collection[str], reported: Collection[str] = (), *, imported: bool = False
) -> dict[str, int]:
    """Return the ids of normalized paths, inserting new ones within the limits.

    The site is known to have `served` some paths; others were only `reported` by a browser.
    If `imported`, insert all paths or raise PageLimitError. A path with a secret is stored masked.
    """
    ids = bulk.lookup_ids(Page, site, paths := {*served, *reported})
    masked_ids = lookup_masked_ids(site, paths - ids.keys())
    is_trusted, pages = _make_trust_predicate(site), get_site_pages(site)
    new_paths = {path: is_trusted(path) for path in sorted(served) if path not in ids}
    if get_config().TRUSTED_TITLE:
        unverified = (path for path in reported if path not in ids and path not in new_paths)
        new_paths |= {
            path: True for path in unverified if is_trusted(path) and trusted_pages.is_known_page(path)
        }
    if get_config().TRUSTED:
        unvisited_ids = set(pages.filter(trusted=True, added_at=0).values_list("id", flat=True))
        for batch in batched(unvisited_ids.intersection(map(ids.get, served)), MAX_PARAMETERS):
            update_pages(pages.filter(pk__in=batch), added_at=time.time())
    return ids | masked_ids | (_add_visited_pages(site, new_paths, masked_ids, imported) if new_paths else {})


def _add_visited_pages(
    site: str, trust_by_path: dict[str, bool], masked_ids: Mapping[str, int], imported: bool
) -> dict[str, int]:
    pages, state, is_local = get_site_pages(site), _load_crawl_state(site), _is_local(site)
    untrusted_paths = (path for path, trusted in trust_by_path.items() if not trusted)
    secret_routes = find_secret_routes(untrusted_paths, state.public_routes if is_local else ())
    paths = [path for path in trust_by_path if not (path in masked_ids and path in secret_routes)]
    capacity = max(0, MAX_PAGES - pages.count())
    if imported and len(paths) > capacity:
        raise PageLimitError(
            f"A site can have at most {MAX_PAGES:,} pages. EXCLUDE the paths that are not pages."
        )
    if not imported:
        all_paths, paths = paths, []
        for trusted, limit in ((True, MAX_TRUSTED_PAGES), (False, MAX_UNREACHABLE_PAGES)):
            if candidates := [path for path in all_paths if trust_by_path[path] == trusted]:
                stored_count = pages.filter(is_reachable=False, was_public=False, trusted=trusted).count()
                paths += candidates[: max(0, limit - stored_count)]
    ids = _store_pages(state, dict.fromkeys(paths[:capacity], 0), masked_ids, secret_routes, time.time())
    if trusted_ids := [pk for path, pk in ids.items() if trust_by_path[path]]:
        # After the commit, or a long import would lock the State row, which every withdrawal updates.
        database.get_connection().on_commit(lambda: apply_type_overrides(min(trusted_ids)))
        database.get_connection().on_commit(State.invalidate_caches)
    # That project's worker applies its own TRUSTED and URLconf to the new pages.
    if not is_local and state.policy_digests.pop("trusted", None):
        state.save(update_fields=["policy_digests"])
    return ids


def add_pages(site: str, depths: Mapping[str, int]) -> dict[str, int]:
    """Insert a page for each path in `depths`, or unmask the one that visits created. Return their ids."""
    if not depths:
        return {}
    return _store_pages(_load_crawl_state(site), depths, lookup_masked_ids(site, depths), {}, added_at=0.0)


def _store_pages(
    state: CrawlState,
    depths: Mapping[str, int],
    masked_ids: Mapping[str, int],
    secret_routes: Mapping[str, str],
    added_at: float,
) -> dict[str, int]:
    """Unmask the paths of `depths` that are in `masked_ids`, insert the others, and return all their ids.

    Those in `secret_routes` are inserted masked. `added_at` is 0 for paths that no visit has named.
    """
    is_trusted = _make_trust_predicate(state.site)
    trusted_status = Status.TRUSTED.value if added_at else Status.UNFOUND.value
    title_due = 0.0 if get_config().TRUSTED_TITLE else None
    masked_paths = mask_paths(secret_routes)
    rows = {
        masked_paths.get(path, path): (depth, state.retention_clock, added_at, secret_routes.get(path, ""))
        + (
            (trusted_status, True, title_due, get_path_language(path))
            if is_trusted(path)
            else (Status.UNFOUND.value, False, None, "")
        )
        for path, depth in depths.items()
    }
    ids = {path: masked_ids[path] for path in depths if path in masked_ids}
    unmasked_rows = {pk: (path, *rows.pop(path)) for path, pk in ids.items()}
    bulk.assign_values(Page, ("path", *_NEW_PAGE_COLUMNS), unmasked_rows)
    ids |= bulk.insert_pages(state.site, _NEW_PAGE_COLUMNS, rows)
    return {path: ids[masked_paths.get(path, path)] for path in depths}


def _load_crawl_state(site: str) -> CrawlState:
    states = CrawlState.objects.only("retention_clock", "public_routes", "policy_digests")
    return states.filter(site=site).first() or CrawlState(site=site, retention_clock=0.0)


def _is_local(site: str) -> bool:
    return not get_site_id_key() or is_local_site(site, get_known_hosts())


def _make_trust_predicate(site: str) -> Callable[[str], bool]:
    """This project's TRUSTED does not apply to the site of another SITE_ID."""
    config = get_config()
    is_applicable = bool(config.TRUSTED) and _is_local(site)
    return lambda path: is_applicable and config.trusts(path)


def ensure_pages(site: str, paths: Collection[str]) -> dict[str, int]:
    """Return the ids of `paths`, inserting the missing ones as unvisited pages."""
    ids = bulk.lookup_ids(Page, site, paths)
    return ids | add_pages(site, {path: 0 for path in paths if path not in ids})


def get_known_hosts() -> dict[str, str]:
    return dict(Host.objects.values_list("name", "site"))


def request_recrawl(site: str, path: str) -> None:
    """Schedule a recommendable page to be crawled in the next cycle."""
    page = get_site_pages(site).filter(path=path, status__in=RECOMMENDABLE_STATUSES, needs_recrawl=False)
    # Read first, so that a 404 does not take SQLite's write lock.
    if page.exists():
        page.update(needs_recrawl=True)


def withdraw(path: str, site: str = MAIN_SITE) -> None:
    """Stop recommending the page at `path`, which may be a full URL, until `restore` is called."""
    site, spellings = parse_address(path, site)
    with database.atomic():
        # Until a page has been public, either spelling may become its path.
        if not get_site_pages(site).filter(path__in=spellings, was_public=True).exists():
            ensure_pages(site, spellings)
        update_pages(
            _get_pages_with_canonical(site, spellings), withdrawn=True, allowed=False, needs_recrawl=True
        )


def restore(path: str, site: str = MAIN_SITE) -> None:
    """Undo `withdraw`. The page is recommended again if it is public or trusted."""
    update_pages(_get_pages_with_canonical(*parse_address(path, site)), withdrawn=False, needs_recrawl=True)


def update_pages(pages: QuerySet[Page], **values: object) -> None:
    """Set `values` on `pages` and update their statuses in the same transaction."""
    with database.atomic():
        pages.update(**values)
        if update_status(pages):
            State.invalidate_caches()


def _get_pages_with_canonical(site: str, spellings: list[str]) -> QuerySet[Page]:
    """Return the pages whose paths are `spellings`, and their canonical pages."""
    pages = get_site_pages(site)
    canonical_ids = Page.objects.resolve_merged_ids(bulk.lookup_ids(Page, site, spellings).values())
    return pages.filter(pk__in=[*canonical_ids, *canonical_ids.values()])


def parse_address(address: str, site: str) -> tuple[str, list[str]]:
    """Return the site of `address`, and its normalized path with and without the trailing slash."""
    text = address.strip()
    url = urlsplit(text)
    known = get_known_hosts()
    first, _, rest = text.partition("/")
    if url.netloc:
        host, text = url.netloc, f"{url.path or '/'}?{url.query}"
    elif (
        "." in first
        and resolve_site(normalize_host(first), known) is not None
        and (rest or text.endswith("/"))
    ):
        host, text = first, f"/{rest}"
    else:
        host = ""
    site = (
        (host and resolve_site(normalize_host(host), known)) or site or resolve_site("", known) or MAIN_SITE
    )
    path = normalize_path(text if text.startswith("/") else f"/{text}")
    if not text or path is None:
        raise ValueError("Give the page's path, such as /articles/tides/, or its full URL.")
    base, separator, query = path.partition("?")
    slash_variant = base.removesuffix("/") if base.endswith("/") else f"{base}/"
    return site, [path, *filter(None, [normalize_path(slash_variant + separator + query)])]
