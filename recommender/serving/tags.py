"""The template tags as plain functions, for Django's templates and Jinja2's.

A tag cannot know whether its output will be cached, so it always writes the default list.
"""

from collections.abc import Mapping
from copy import replace
from functools import lru_cache
from time import monotonic
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, SynchronousOnlyOperation
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils.safestring import SafeString
from django.utils.translation import get_language

from recommender import compat
from recommender.capture import background
from recommender.capture.errors import record_exception
from recommender.capture.visitor import Visitor, current_visitor
from recommender.catalogue.view_inspection import record_template_context
from recommender.conf import get_config
from recommender.serving import service
from recommender.serving.loader import get_snapshot
from recommender.serving.placeholders import Placeholder, wrap_html
from recommender.serving.query import build_query
from recommender.serving.rendering import (
    LIST_TEMPLATE,
    STATIC_URL_SECONDS,
    TRAIL_TEMPLATE,
    render_links,
    report_error,
    runs_host_code,
)
from recommender.serving.script import render_script
from recommender.serving.seeded_lists import defer_list
from recommender.serving.snapshot import RenderedList

type Context = Mapping[str, Any]

HOST_HTML_SECONDS = 5
"""How long a default list from the host's own code is reused. The middleware or the script replaces it."""

# Arguments of these types always give the same placeholder, whereas an object's URL may change.
_IMMUTABLE_TYPES = frozenset([type(None), bool, int, str, SafeString])


def recommendations(
    context: Context,
    count: Any = None,
    template: Any = "",
    within: Any = "",
    exclude: Any = "",
    **options: Any,
) -> SafeString:
    return _render_tag(context, dict(options, count=count, template=template, within=within, exclude=exclude))


def trail(context: Context, count: Any = None, template: Any = "") -> SafeString:
    return _render_tag(context, {"count": count, "template": template or TRAIL_TEMPLATE, "is_trail": True})


def recommender_script(context: Context) -> SafeString:
    return _render_tag(context, None)


def _render_tag(context: Context, arguments: dict[str, Any] | None) -> SafeString:
    try:
        request, locale, html = _get_request(context), get_language(), ""
        record_template_context(context)
        if arguments is not None:
            is_immutable = _IMMUTABLE_TYPES.issuperset(map(type, arguments.values()))
            placeholder = (_build_cached_placeholder if is_immutable else _build_placeholder)(
                locale, **arguments
            )
            visitor = Visitor.from_request(request)
            html = _render_placeholder(visitor, placeholder)
            if placeholder.query.has_personal_seeds(visitor.path):
                html = defer_list(visitor, placeholder, html)
        nonce = context.get("csp_nonce", getattr(request, "csp_nonce", None))
        return SafeString(html + render_script(request, locale, nonce))
    except Exception as error:
        if settings.DEBUG:
            raise
        record_exception(error)
        return SafeString()


def _build_placeholder(
    locale: str | None, /, template: Any, is_trail: bool = False, **options: Any
) -> Placeholder:
    query = replace(build_query(locale, **options), is_trail=is_trail)
    return Placeholder(query, str(template or LIST_TEMPLATE), locale)


_build_cached_placeholder = lru_cache(256, typed=True)(_build_placeholder)


@receiver(setting_changed)
def _clear_cache(**kwargs: Any) -> None:
    _build_cached_placeholder.cache_clear()


def _render_placeholder(visitor: Visitor, placeholder: Placeholder) -> str:
    """Return the default list in its markers, which after an error are left for the middleware to fill."""
    try:
        is_cacheable = not (visitor.is_crawler or service.fixed_link_stack or get_config().LINK_FILTER)
        cache = get_snapshot().default_html if is_cacheable and visitor.host is not None else None
        # A template may write the host as it was spelled, with its port.
        raw_host = visitor.request.META.get("HTTP_HOST")
        key = visitor.host, raw_host, visitor.path, placeholder, visitor.tag_link_ids
        entry = cache.get(key) if cache else None
        if entry is None or entry.expiry <= monotonic():
            entry = _render_default_list(visitor, placeholder)
            if cache is not None:
                query = placeholder.query
                cache.put(
                    key,
                    entry,
                    900 + sum(map(len, (entry.html, visitor.path or "", *query.exclude, *query.seeds))),
                )
        if not placeholder.query.has_personal_seeds(visitor.path):
            visitor.tag_link_ids = entry.listed_ids
        return entry.html
    except SynchronousOnlyOperation:
        # This view renders on the event loop. The middleware retries in a thread.
        pass
    except Exception as error:
        report_error(error)
    return wrap_html(placeholder, "")


def _render_default_list(visitor: Visitor, placeholder: Placeholder) -> RenderedList:
    if not runs_host_code(placeholder):
        lifetime = STATIC_URL_SECONDS
    elif settings.DEBUG or background.is_inline() or current_visitor.get() is not visitor:
        lifetime = 0
    else:
        lifetime = HOST_HTML_SECONDS
    if context := service.get_context(visitor):
        # Only other default lists count: a personal list's links must not shape cacheable output.
        context.listed_ids = visitor.tag_link_ids
    html = wrap_html(placeholder, render_links(placeholder, service.get_links(context, placeholder.query)))
    return RenderedList(html, context.listed_ids if context else frozenset(), monotonic() + lifetime)


def _get_request(context: Context) -> HttpRequest:
    request = getattr(context, "request", None)
    if not isinstance(request, HttpRequest):
        request = compat.unwrap_request(request or context.get("request"))
    if isinstance(request, HttpRequest):
        return request
    raise ImproperlyConfigured(
        "The recommender's tags need the request. Render the template with render(request, ...), "
        "or pass request=request to render_to_string()."
    )
