"""The request and the handler of an in-process crawl request."""

import asyncio
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from django.core.exceptions import BadRequest, PermissionDenied, SuspiciousOperation
from django.core.handlers.base import BaseHandler
from django.core.handlers.wsgi import WSGIRequest
from django.http import Http404, HttpRequest, HttpResponse

EXCEPTION_KEY = "recommender.exception"
"""The key in `request.META` of the class name of the view's exception."""


class CrawlHandler(BaseHandler):
    """Cancels an async view after `timeout` seconds, and reports no exception of a view."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.load_middleware()

    def make_view_atomic(self, view: Any) -> Any:
        view = super().make_view_atomic(view)

        # An async view runs in another thread, which SIGALRM does not interrupt.
        async def run_with_timeout(*args: Any, **kwargs: Any) -> Any:
            return await asyncio.wait_for(view(*args, **kwargs), self.timeout)

        return run_with_timeout if iscoroutinefunction(view) else view

    def process_exception_by_middleware(self, exception: Exception, request: HttpRequest) -> Any:
        exception_type = type(exception)
        if exception_type.__name__ == "Ratelimited":
            # django-ratelimit raises a PermissionDenied, which would mean a login.
            return HttpResponse(status=429)
        # Middleware may turn the site's own exceptions into responses, but it only reports these.
        is_bug = exception_type.__module__.startswith(("builtins", "django.db.utils", "recommender."))
        response = None if is_bug else super().process_exception_by_middleware(exception, request)
        if response is None and not isinstance(exception, Http404 | BadRequest | SuspiciousOperation):
            # Django would call handler500, which may report the error too.
            request.META[EXCEPTION_KEY] = exception_type.__name__
            return HttpResponse(status=403 if isinstance(exception, PermissionDenied) else 500)
        return response


class _UncachedUrl(str):
    """A URL that gives Django's page caches a key that no visitor's request has."""

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        return super().encode(encoding, errors) + (b" uncached" if encoding == "ascii" else b"")


class UncachedRequest(WSGIRequest):
    """Bypasses Django's page caches. `cache_page` misses Vary: Cookie, and may hold a member's copy."""

    _cache_update_cache = property(lambda self: False, lambda self, value: None)

    def build_absolute_uri(self, location: str | None = None) -> str:
        url = super().build_absolute_uri(location)
        return _UncachedUrl(url) if location is None else url


def release_response(response: Any) -> None:
    """Like `response.close()` without `request_finished`, which would close the caller's connection."""
    for close in response._resource_closers:
        with suppress(Exception):
            close()
