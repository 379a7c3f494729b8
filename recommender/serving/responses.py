"""Edits a response's body, keeping its headers correct."""

import gzip
from functools import lru_cache

from django.http import HttpResponse, HttpResponseBase
from django.middleware.gzip import GZipMiddleware
from django.utils.text import compress_string

from recommender.serving.placeholders import PlaceholderMatch, find_placeholders
from recommender.url_normalization import is_html

# A CDN obeys these instead of Cache-Control. RFC 9213 names such headers VENDOR-Cache-Control.
_CDN_HEADER_SUFFIXES = ("-cache-control", "surrogate-control", "edge-control", "x-accel-expires")


@lru_cache(64)
def _index_header_names(*names: str) -> tuple[frozenset[str], list[str]]:
    """Return the lowercase names, and those that are for a CDN. A site has few combinations."""
    lowercase_names = frozenset(map(str.lower, names))
    return lowercase_names, [name for name in lowercase_names if name.endswith(_CDN_HEADER_SUFFIXES)]


class ResponseEditor:
    """`body` is empty if it could not be written back, which leaves the work to the script."""

    __slots__ = (
        "_is_gzipped",
        "_original_body",
        "body",
        "cache_control",
        "cdn_header_names",
        "content_type",
        "header_names",
        "headers",
        "is_html",
        "placeholders",
        "response",
    )

    def __init__(self, response: HttpResponseBase) -> None:
        self.response, self.headers = response, response.headers
        # Django's header mapping is slow, above all for a missing name.
        self.header_names, self.cdn_header_names = _index_header_names(*self.headers)
        self.content_type = self.get_header("content-type")
        self.cache_control = self.get_header("cache-control")
        self.is_html, self._is_gzipped = is_html(self.content_type), False
        self.body = self._original_body = b""
        self.placeholders: list[PlaceholderMatch] = []

    def get_header(self, lowercase_name: str) -> str:
        return self.headers[lowercase_name] if lowercase_name in self.header_names else ""

    def read_body(self) -> None:
        """Load `body` and `placeholders`, unless that is done."""
        if self.body or not isinstance(self.response, HttpResponse):
            return
        encoding = self.get_header("content-encoding").lower()
        self._is_gzipped = encoding == "gzip"
        if encoding in ("", "identity", "gzip"):
            content = self.response.content
            self.body = self._original_body = gzip.decompress(content) if self._is_gzipped else content
            self.placeholders = find_placeholders(self.body)

    def encode_html(self, html: str) -> bytes:
        # Reading the charset costs a regular expression search.
        return html.encode("ascii" if html.isascii() else self.response.charset, "xmlcharrefreplace")

    def remove_validators(self) -> None:
        """They describe the original body, so a 304 would confirm a stale list."""
        for name in self.header_names & {"etag", "last-modified"}:
            del self.headers[name]

    def write_body(self) -> None:
        if (body := self.body) is self._original_body:
            return
        assert isinstance(self.response, HttpResponse)
        if self._is_gzipped:
            body = compress_string(body, max_random_bytes=GZipMiddleware.max_random_bytes)
        self.response.content = body
        if "content-length" in self.header_names:
            self.headers["Content-Length"] = str(len(body))
