"""Anonymous requests through Django's handler, which have no side effects."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO, StringIO
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urljoin, urlsplit

from asgiref.sync import async_to_sync
from django.conf import settings
from django.db import connections, transaction
from django.http import HttpResponseBase, StreamingHttpResponse
from django.http.request import split_domain_port, validate_host
from django.urls import get_script_prefix, get_urlconf, set_script_prefix, set_urlconf
from django.utils import timezone, translation

from recommender.catalogue.crawler.link_resolution import is_logout_path
from recommender.catalogue.crawler.timeouts import CrawlTimeoutError, enforce_timeout, is_shutdown_request
from recommender.catalogue.crawler.write_guard import WriteGuard, list_image_tables
from recommender.catalogue.view_inspection import ViewInfo, observe_view
from recommender.compat.handler import EXCEPTION_KEY, CrawlHandler, UncachedRequest, release_response
from recommender.compat.isolation import RequestScope, install_interceptors, isolate_request
from recommender.url_normalization import get_mount_prefix, is_html, normalize_host

ROBOTS_AGENT = "django-recommender"
USER_AGENT = f"Mozilla/5.0 (compatible; {ROBOTS_AGENT} bot)"
ACCEPT = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
CLIENT_ADDRESS = "192.31.196.1"
"""In the AS112 block (RFC 7535). It is global to `ipaddress`, yet no visitor or allow list has it."""
REDIRECT_STATUS_CODES = (301, 302, 303, 307, 308)
MAX_PAGE_BYTES = 5 * 2**20
TIMEOUT_SECONDS = 15.0
"""The timeout of a page. A sitemap's is four times as long."""


@dataclass
class CrawlResponse:
    url: str
    # 0 for a logout URL, which is never requested.
    status: int
    # With lower-case names.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    is_truncated: bool = False
    charset: str = "utf-8"
    # The class of the exception that the site raised. Its message may contain a secret.
    exception_name: str = ""
    # It timed out after storing thumbnails, so the next request will get further.
    is_resumable: bool = False
    # It answers a probe, and this project's middleware sent it.
    is_signed: bool = False
    view: ViewInfo = field(default_factory=ViewInfo)

    @property
    def location(self) -> str:
        """The absolute redirect target; empty if none."""
        with suppress(KeyError, ValueError):
            if self.status in REDIRECT_STATUS_CODES:
                return urljoin(self.url, self.headers["location"])
        return ""

    @property
    def is_html(self) -> bool:
        return is_html(self.headers.get("content-type", ""))

    @property
    def is_error(self) -> bool:
        return self.status >= 500 or self.status in (408, 429)

    @property
    def is_timeout(self) -> bool:
        return self.exception_name.endswith("TimeoutError")

    def set_body(self, data: bytes, max_size: int) -> None:
        """Store up to `max_size` bytes of `data`, decompressed if it is gzip."""
        if data.startswith(b"\x1f\x8b"):
            data = zlib.decompressobj(31).decompress(data, max_size + 1)
        self.is_truncated |= len(data) > max_size
        self.body = data[:max_size]


def is_allowed_host(host: str) -> bool:
    """Return whether ALLOWED_HOSTS accepts the Host header `host`."""
    allowed = settings.ALLOWED_HOSTS or ([".localhost", "127.0.0.1", "[::1]"] if settings.DEBUG else [])
    domain = split_domain_port(host)[0]
    return bool(domain) and validate_host(domain, allowed)


class AnonymousClient:
    """A client with no cookies for the site at `origin`, whose host names are `host_names`."""

    def __init__(self, origin: str, host_names: Collection[str] = ()) -> None:
        self.origin, self.host_names = origin, host_names
        self.request_count = 0
        self._costly_cache_entries: dict[str, bytes] = {}

    def get(self, target: str, max_size: int | None = None, allow_any_host: bool = False) -> CrawlResponse:
        """Request the path `target`, following redirects that change only the scheme or the host.

        An HTML body is read; with `max_size`, any body, up to that many bytes.
        With `allow_any_host`, a redirect may lead to any host that Django accepts.
        """
        response = self._request_url(self.origin + target, max_size)
        for _ in range(3):
            if not response.location:
                break
            old, new = urlsplit(response.url), urlsplit(response.location)
            is_same_site = normalize_host(new.netloc) in (*self.host_names, normalize_host(old.netloc))
            is_same_path = unquote(new.path or "/") == unquote(old.path) and new.query == old.query
            is_new_origin = new[:2] != old[:2] and is_allowed_host(new.netloc)
            if not ((is_same_site or allow_any_host) and is_same_path and is_new_origin):
                break
            response = self._request_url(f"{new.scheme}://{new.netloc}{target}", max_size)
        return response

    @cached_property
    def _handler(self) -> CrawlHandler:
        handler = CrawlHandler(0.9 * TIMEOUT_SECONDS)
        install_interceptors()
        return handler

    @cached_property
    def _image_tables(self) -> set[str]:
        return list_image_tables()

    def _request_url(self, url: str, max_size: int | None) -> CrawlResponse:
        timeout = TIMEOUT_SECONDS * (4 if max_size and max_size > MAX_PAGE_BYTES else 1)
        response, written_aliases = self._attempt_request(url, max_size, timeout)
        if written_aliases and response.status in (400, 404, 500) and not response.is_timeout:
            # The view may have failed because it could not read back a discarded write.
            response, _ = self._attempt_request(url, max_size, timeout, written_aliases)
        return response

    def _attempt_request(
        self, url: str, max_size: int | None, timeout: float, rollback_aliases: Collection[str] = ()
    ) -> tuple[CrawlResponse, set[str]]:
        """Return the response, and the aliases of the databases on which a write was discarded."""
        # Queries are cancelled first, so that the signal does not interrupt the driver.
        with closing(WriteGuard(self._image_tables, 0.95 * timeout)) as guard:
            response = self._send_request(url, max_size, timeout, guard, rollback_aliases)
        if response.exception_name and time.monotonic() > guard.deadline:
            response.exception_name = CrawlTimeoutError.__name__
            response.is_resumable = guard.has_stored_images
        return response, guard.written_aliases

    def _send_request(
        self, url: str, max_size: int | None, timeout: float, guard: WriteGuard, aliases: Collection[str]
    ) -> CrawlResponse:
        handler, scope = self._handler, RequestScope(guard, self._costly_cache_entries)
        try:
            with enforce_timeout(timeout), _preserve_thread_state(), ExitStack() as stack:
                for alias in aliases:
                    stack.enter_context(guard.defer_rollback(alias))
                stack.enter_context(isolate_request(scope))
                # This runs the site's path converters, so it is isolated too.
                if is_logout_path(urlsplit(url).path):
                    return CrawlResponse(url, 0)
                self.request_count += 1
                request = UncachedRequest(_build_environ(url))
                with observe_view(request) as observer:
                    response = handler.get_response(request)
                stack.callback(release_response, response)
                exception_name = request.META.get(EXCEPTION_KEY, scope.exception_name)
                result = _read_response(url, response, max_size, exception_name)
                result.view = observer.describe_view(response)
                return result
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_shutdown_request(error):
                raise
            return CrawlResponse(url, 500, exception_name=type(error).__name__)


def _build_environ(url: str) -> dict[str, Any]:
    parts, prefix = urlsplit(url), get_mount_prefix()
    environ = {
        "recommender.stranger": True,
        "REQUEST_METHOD": "GET",
        "SCRIPT_NAME": prefix,
        "PATH_INFO": unquote_to_bytes(parts.path.removeprefix(prefix)).decode("latin-1"),
        "QUERY_STRING": parts.query,
        "SERVER_NAME": parts.hostname,
        "SERVER_PORT": str(parts.port or (443 if parts.scheme == "https" else 80)),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": CLIENT_ADDRESS,
        "HTTP_HOST": parts.netloc,
        "HTTP_ACCEPT": ACCEPT,
        "HTTP_USER_AGENT": USER_AGENT,
        "wsgi.url_scheme": parts.scheme,
        "wsgi.input": BytesIO(),
        "wsgi.errors": StringIO(),
    }
    if settings.SECURE_PROXY_SSL_HEADER and parts.scheme == "https":
        header, value = settings.SECURE_PROXY_SSL_HEADER
        environ[header] = value
    return environ


@contextmanager
def _preserve_thread_state() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(set_urlconf, get_urlconf())
        stack.callback(set_script_prefix, get_script_prefix())
        set_script_prefix(get_mount_prefix())
        stack.enter_context(translation.override(settings.LANGUAGE_CODE))
        stack.enter_context(timezone.override(None))
        # A view's failed query must not break the caller's transaction.
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(transaction.atomic(connection.alias))
        yield


def _read_response(
    url: str, response: HttpResponseBase, max_size: int | None, exception_name: str
) -> CrawlResponse:
    headers = {name.lower(): value for name, value in response.items()}
    result = CrawlResponse(url, response.status_code, headers, charset=response.charset)
    result.exception_name = exception_name if result.is_error else ""
    if result.status == 200 and (max_size or result.is_html):
        reader = _BodyReader(max_size or MAX_PAGE_BYTES)
        result.is_truncated = not reader.read_body(response)
        result.set_body(bytes(reader.data), reader.max_size)
    return result


class _BodyReader:
    """Reads a body into `data`, and stops if it is too large or too slow."""

    def __init__(self, max_size: int) -> None:
        self.max_size, self.data = max_size, bytearray()
        self.deadline = time.monotonic() + TIMEOUT_SECONDS / 2

    def read_body(self, response: Any) -> bool:
        """Return whether the whole body was read."""
        if isinstance(response, StreamingHttpResponse) and response.is_async:
            return async_to_sync(self._read_async_body)(aiter(response))
        return all(map(self._append_chunk, response))

    def _append_chunk(self, chunk: bytes) -> bool:
        self.data += chunk
        return len(self.data) <= self.max_size and time.monotonic() < self.deadline

    async def _read_async_body(self, chunks: AsyncIterator[bytes]) -> bool:
        async for chunk in chunks:
            if not self._append_chunk(chunk):
                return False
        return True
