"""Links for each kind of caller: anyone on a page, one visitor, or a given history."""

from collections.abc import Sequence
from copy import replace
from functools import lru_cache
from io import BytesIO
from itertools import chain, takewhile

from django.apps import apps
from django.core.handlers.wsgi import WSGIRequest
from django.http import HttpRequest
lazy from django.contrib.auth.models import AnonymousUser

from recommender.capture import cookies, log
from recommender.capture.errors import record_exception
from recommender.capture.visitor import Visitor, current_visitor
from recommender.conf import MAX_COUNT, get_config
from recommender.serving.links import Link, PageMetadata, ScoredLink, attach_object_loader
from recommender.serving.loader import get_snapshot
from recommender.serving.query import RecommendationQuery
from recommender.serving.selection import VisitContext, select_links

fixed_link_stack: list[list[Link]] = []
"""Set by `recommender.testing`. The innermost list replaces every result."""


@lru_cache(256)
def _get_key_and_label(query: RecommendationQuery) -> tuple[int, str]:
    return cookies.compute_list_key(query), query.label


def get_context(visitor: Visitor) -> VisitContext | None:
    """Return the context of someone who has seen only the visitor's page, or None if it has no site."""
    if visitor.is_crawler or visitor.host is None or fixed_link_stack:
        return None
    snapshot, path = get_snapshot(), visitor.path or ""
    if (site := snapshot.resolve_site(visitor.host)) is None:
        return None
    context = VisitContext(snapshot, site, get_config().RANKING, path, snapshot.find_page(site, path))
    if visitor.view_lists:
        context.listed_ids = context.listed_ids.union(*visitor.view_lists.values())
    return context


def create_history_context(
    site: str, paths: Sequence[str], shown_paths: Sequence[Sequence[str]]
) -> VisitContext:
    """`paths` runs from the oldest page to the current one, and `shown_paths` from the newest list back."""
    snapshot, path = get_snapshot(), paths[-1] if paths else ""
    # The default site depends on this project's SITE_ID.
    site = site or snapshot.resolve_site("") or ""
    history, *shown_lists = (
        [snapshot.find_page_id(site, each) for each in group] for group in (paths[:-1], *shown_paths)
    )
    page = snapshot.find_page(site, path)
    return VisitContext(snapshot, site, get_config().RANKING, path, page, history, shown_lists)


def get_links(
    context: VisitContext | None,
    query: RecommendationQuery,
    viewer: HttpRequest | None = None,
    previous_ids: Sequence[int] = (),
) -> list[Link]:
    """Return the links that every caller shows. Without a `viewer`, LINK_FILTER gets an anonymous request.

    Later lists of the same `context` leave these links out.
    """
    if fixed_link_stack:
        return fixed_link_stack[-1][: query.size]
    if context is None or not context.snapshot.overlay.enabled:
        return []
    if (link_filter := get_config().LINK_FILTER) is None:
        links = [each.build_link() for each in _select_cached_links(context, query, previous_ids)]
    else:
        # The filter gets extra links, so that the list stays full.
        selected = _select_cached_links(context, replace(query, size=query.size + MAX_COUNT), previous_ids)
        attach_object_loader(links := [each.build_link() for each in selected])
        permitted = list(link_filter(viewer or create_anonymous_request(), list(links)))
        links = list(takewhile(permitted.__contains__, links)) if query.is_trail else permitted
        del links[query.size :]
    if not query.is_trail:
        context.listed_ids = context.listed_ids.union([link.page for link in links])
    return links


def _select_cached_links(
    context: VisitContext, query: RecommendationQuery, previous_ids: Sequence[int]
) -> list[ScoredLink]:
    if context.history or context.shown_lists or context.retained_ids or previous_ids:
        return select_links(context, query, previous_ids)
    cache = context.snapshot.default_links
    key = context.site, context.ranking, context.path, query, context.listed_ids
    if (links := cache.get(key)) is None:
        links = select_links(context, query)
        text_length = sum(map(len, (context.path, *query.exclude, *query.seeds)))
        cache.put(key, links, 500 + text_length + 200 * len(links))
    return links


def get_personal_context(visitor: Visitor, *, is_fragment: bool = False) -> VisitContext | None:
    """Return a trackable visitor's context. A fragment takes that of the last page viewed."""
    if (context := get_context(visitor)) is None:
        return None
    config, navigation = get_config(), visitor.navigation
    if config.HOLDOUT and visitor.is_held_out:
        context.ranking = config.HOLDOUT_RANKING or ""
    if not config.USE_COOKIES:
        return _add_previous_page(context, navigation.previous_path, is_fragment)
    if is_fragment and visitor.state.history:
        [context.page] = context.snapshot.get_targets(visitor.state.history[-1:])
        context.path = context.page.path if context.page else ""
    context.history = navigation.history
    context.shown_lists = [
        [*chain(*view.lists.values())] for view in navigation.earlier_views[: config.DAMPING_PAGES]
    ]
    context.retained_ids = list(visitor.state.read_times)
    return context


def _add_previous_page(context: VisitContext, path: str, is_fragment: bool) -> VisitContext:
    page = context.snapshot.find_page(context.site, path) if path else None
    if is_fragment and path:
        context.path, context.page = path, page
    elif page and page != context.page:
        context.history, context.previous_page = [page.id], page
    return context


def _infer_previous_list(context: VisitContext, page: PageMetadata, query: RecommendationQuery) -> list[int]:
    """Without cookies nothing records the previous page's list, so take its default one."""
    previous_context = VisitContext(context.snapshot, context.site, context.ranking, page.path, page)
    return [link.page.id for link in _select_cached_links(previous_context, replace(query, seeds=()), ())]


def get_personal_links(
    visitor: Visitor, context: VisitContext | None, query: RecommendationQuery
) -> list[Link]:
    """Return the visitor's links, and add them to `visitor.shown_lists`."""
    if context is None or not context.ranking:
        return get_links(None, query)
    (key, label), view = _get_key_and_label(query), visitor.navigation.view
    if visitor.shown_lists:
        # Tell apart the lists of one page that have the same arguments.
        while key in visitor.shown_lists:
            key = cookies.compute_list_key(key)
        if count := sum(shown.label.partition(" #")[0] == label for shown in visitor.shown_lists.values()):
            label += f" #{count + 1}"
    if context.previous_page and query.damping:
        context.shown_lists = [_infer_previous_list(context, context.previous_page, query)]
    previous_ids = view.lists.get(key, ()) if view.snapshot == context.snapshot.checksum else ()
    links = get_links(context, query, visitor.request, previous_ids)
    if links:
        visitor.shown_lists[key] = log.ShownList(
            [link.page for link in links], [link.kind for link in links], label
        )
    return links


def try_get_personal_context(visitor: Visitor, *, is_fragment: bool = False) -> VisitContext | None:
    try:
        return get_personal_context(visitor, is_fragment=is_fragment)
    except Exception as error:
        record_exception(error)
        return None


def record_view(
    visitor: Visitor, context: VisitContext | None, flags: str = "", *, is_fragment: bool = False
) -> None:
    if get_config().HOLDOUT and context and context.snapshot.overlay.enabled:
        flags += log.HELD_OUT if visitor.is_held_out else log.COMPARED
    page_id, checksum = (context.page_id, context.snapshot.checksum) if context else (0, 0)
    visitor.record_view(page_id, checksum, flags, is_fragment=is_fragment)


def create_anonymous_request() -> HttpRequest:
    """Return a request for the home page of the origin being served, with nothing of its visitor."""
    scheme, host, port = "http", "localhost", "80"
    if (visitor := current_visitor.get()) and visitor.host is not None:
        scheme, host, port = (
            str(visitor.request.scheme),
            visitor.request.get_host(),
            visitor.request.get_port(),
        )
    origin = {"wsgi.url_scheme": scheme, "HTTP_HOST": host, "SERVER_PORT": port}
    request = WSGIRequest({"REQUEST_METHOD": "GET", "wsgi.input": BytesIO(), **origin})
    vars(request)["session"] = {}
    if apps.is_installed("django.contrib.auth"):
        request.user = AnonymousUser()
    return request
