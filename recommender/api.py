"""The functions that return links to the host's code. `recommender` exports them."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from django.http import HttpRequest
from django.utils.translation import get_language

from recommender import compat
from recommender.capture.cookies import compute_list_key
from recommender.capture.errors import record_error, record_exception
from recommender.capture.visitor import Visitor, current_visitor
from recommender.conf import get_config
from recommender.serving import caching, service
from recommender.serving.links import Link, attach_object_loader
from recommender.serving.query import build_query, get_paths


def recommend(request: HttpRequest, count: int | None = None, **options: Any) -> list[Link]:
    """Return this visitor's links, and keep the response out of shared caches. `options` are the tag's."""
    query, visitor = build_query(get_language(), count, **options), Visitor.from_request(request)
    visitor.has_personal_links = True
    compat.disable_page_cache(request)
    request = visitor.request
    # A streamed response's headers are already final.
    is_shared = caching.ignores_private(request) or (visitor.is_streaming and not visitor.is_stream_private)
    if query.seeds and is_shared and request.method in ("GET", "HEAD"):
        record_error(
            "error",
            "recommend() returned no links for seed_items, because a proxy may share the response. It is "
            "streamed, or CloudFront serves it. Use the tag or recommend_for() in an uncached view.",
        )
        return []
    if query in visitor.view_lists:
        # The same call again is the same list, not a further one.
        visitor.view_lists = {other: ids for other, ids in visitor.view_lists.items() if other != query}
        visitor.shown_lists.pop(compute_list_key(query), None)
    try:
        if (
            is_shared
            or visitor.is_crawler
            or caching.forbids_page_cookie(request)
            or not visitor.is_trackable
        ):
            links = service.get_links(service.get_context(visitor), query, None if is_shared else request)
        else:
            context = service.get_personal_context(visitor, is_fragment=visitor.navigation_type == "fragment")
            links = service.get_personal_links(visitor, context, query)
    except Exception as error:
        record_exception(error)
        return []
    visitor.view_lists = {**visitor.view_lists, query: frozenset(link.page for link in links)}
    attach_object_loader(links)
    return links


def recommend_for(
    paths: Iterable[str],
    count: int | None = None,
    shown: Sequence[Iterable[str]] = (),
    *,
    site: str = "",
    **options: Any,
) -> list[Link]:
    """Return the links for any history, and record nothing. `options` are the tag's.

    `paths` runs from the oldest page to the current one. `shown` holds the earlier lists, newest first.
    For `similar` and `bought_together`, `paths` are the seed items, in any sequence.
    """
    history = [path for path, _ in groupby(get_paths(paths))]
    shown_paths = [get_paths(links) for links in list(shown)[: get_config().DAMPING_PAGES]]
    if "seed_items" in options:
        raise TypeError("recommend_for() takes the seed items as its first argument, not as seed_items.")
    if options.get("strategy") in ("similar", "bought_together"):
        history = options["seed_items"] = sorted(history)
    query, visitor = build_query(None, count, **options), current_visitor.get()
    # The crawler must not mistake recommendations for the site's own links.
    if visitor and visitor.is_crawler:
        return []
    try:
        context = (
            None if service.fixed_link_stack else service.create_history_context(site, history, shown_paths)
        )
        attach_object_loader(links := service.get_links(context, query))
        return links
    except Exception as error:
        if visitor is None:
            raise
        record_exception(error)
        return []
