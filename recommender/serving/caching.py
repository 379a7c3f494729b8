"""Decides whether a cache outside Django may share a response, from its headers and the request's."""

import re
import time
from functools import lru_cache

from django.http import HttpRequest
from django.utils.http import parse_http_date_safe

from recommender.serving.responses import ResponseEditor

_PROXY_HEADERS = ("HTTP_VIA", "HTTP_CDN_LOOP", "HTTP_X_FORWARDED_FOR")
_UNSHARED = re.compile(r"(?<!!)\b(private|no-store|bypass-cache)\b(?!=)", re.IGNORECASE)
_PROXY_DIRECTIVE = re.compile(r"\bpublic\b|\bs-maxage\s*=", re.IGNORECASE)
_LIFETIME = re.compile(r'(^|max-?age\s*=\s*"?|stale-[a-z-]+\s*=\s*"?)@?0*[1-9]', re.IGNORECASE)
_BROWSER_LIFETIME = re.compile(r'\bmax-age\s*=\s*"?0*[1-9]', re.IGNORECASE)


def ignores_private(request: HttpRequest) -> bool:
    """Return whether the request came through CloudFront, whose minimum TTL overrides `private`."""
    return "HTTP_X_AMZ_CF_ID" in request.META or "cloudfront" in request.META.get("HTTP_VIA", "").lower()


def forbids_page_cookie(request: HttpRequest) -> bool:
    """Return whether a cookie on `/` could be shared, or would make Varnish pass every request."""
    return "HTTP_X_VARNISH" in request.META or ignores_private(request)


def is_shared(request: HttpRequest, editor: ResponseEditor) -> bool:
    """Return whether the response must be the same for every visitor, and set no cookie."""
    if forbids_page_cookie(request) or (editor.cdn_header_names and _list_storing_headers(editor)):
        return True
    # Django omits the CDN headers from a 304, and a cache adds a 304's headers to the copy that it has.
    if editor.response.status_code == 304 and not request.META.keys().isdisjoint(_PROXY_HEADERS):
        return True
    if control := editor.cache_control:
        if _UNSHARED.search(control):
            return False
        if _PROXY_DIRECTIVE.search(control) or _BROWSER_LIFETIME.search(control):
            return True
    return (
        "expires" in editor.header_names
        and (parse_http_date_safe(editor.headers["expires"]) or 0) > time.time()
    )


def is_private(request: HttpRequest, editor: ResponseEditor) -> bool:
    return bool(_UNSHARED.search(editor.cache_control)) and not is_shared(request, editor)


def may_receive_private_data(request: HttpRequest, editor: ResponseEditor) -> bool:
    """CloudFront never stores the answer to a POST, and must already bypass a page that is private itself."""
    return (
        not ignores_private(request)
        or request.method not in ("GET", "HEAD")
        or bool(_UNSHARED.search(editor.cache_control))
    )


def _list_storing_headers(editor: ResponseEditor) -> list[str]:
    """Return the CDN headers that allow storing the response, whatever Cache-Control says."""
    return [
        name
        for name in editor.cdn_header_names
        if not _UNSHARED.search(editor.headers[name])
        # With no lifetime in these, a CDN applies its default one.
        and (name != "x-accel-expires" or _LIFETIME.search(editor.headers[name]))
    ]


def is_split_by_cookies(request: HttpRequest, editor: ResponseEditor) -> bool:
    """Return whether a proxy may keep a copy of this shared response for each Cookie header."""
    if forbids_page_cookie(request):
        return True
    is_proxied = "HTTP_X_FORWARDED_FOR" in request.META or _PROXY_DIRECTIVE.search(editor.cache_control)
    return bool(is_proxied or _list_storing_headers(editor)) and "cookie" in editor.get_header("vary").lower()


def is_reused_by_browser(editor: ResponseEditor) -> bool:
    return bool(_BROWSER_LIFETIME.search(editor.cache_control))


def make_private(editor: ResponseEditor) -> None:
    for name in editor.cdn_header_names and _list_storing_headers(editor):
        # Surrogate-Control may also enable ESI.
        kept = [part for part in editor.headers[name].split(",") if part.strip().startswith("content=")]
        editor.headers[name] = "0" if name == "x-accel-expires" else ", ".join([*kept, "no-store"])
    editor.headers["Cache-Control"] = editor.cache_control = _add_private(editor.cache_control)


@lru_cache(64)
def _add_private(control: str) -> str:
    directives = [part.strip() for part in control.split(",") if part.strip()]
    kept = [part for part in directives if not _PROXY_DIRECTIVE.search(part) and part.lower() != "private"]
    return ", ".join([*kept, "private"])
