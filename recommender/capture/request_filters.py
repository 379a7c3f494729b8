"""Decides which requests are page views, for live traffic and for imported logs."""

import mimetypes
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from crawlerdetect import CrawlerDetect
from django.http import HttpRequest

from recommender.capture.navigation import NavigationType

# Longer than any browser's user agent. Matching a longer one would take milliseconds.
_MAX_USER_AGENT_LENGTH = 400
_PREFETCH_HEADERS = ("HTTP_SEC_PURPOSE", "HTTP_PURPOSE", "HTTP_X_SEC_PURPOSE", "HTTP_X_PURPOSE", "HTTP_X_MOZ")
_BROWSER_VERSION = re.compile(r"(Chrome|Firefox|Safari|WebKit|Version)/[\d.]+")
_detector = CrawlerDetect()


def is_bot(user_agent: str) -> bool:
    return _is_bot_cached(user_agent[:_MAX_USER_AGENT_LENGTH])


@lru_cache(1024)
def _is_bot_cached(user_agent: str) -> bool:
    # The patterns ignore browser versions, and removing them reduces thousands of agents to a few dozen.
    return _matches_bot_pattern(_BROWSER_VERSION.sub(r"\1/1", user_agent))


@lru_cache(1024)
def _matches_bot_pattern(user_agent: str) -> bool:
    return user_agent.strip() in ("", "-") or bool(_detector.isCrawler(user_agent))


def is_navigation(meta: Mapping[str, Any]) -> bool:
    """Return whether the WSGI-style headers in `meta` request a whole page for immediate display."""
    return meta.keys().isdisjoint(_PREFETCH_HEADERS) and requests_whole_page(meta)


def requests_whole_page(meta: Mapping[str, Any]) -> bool:
    # htmx and Turbo fetch whole pages on the browser's behalf.
    if "HTTP_HX_BOOSTED" in meta or "HTTP_HX_HISTORY_RESTORE_REQUEST" in meta:
        return True
    if "HTTP_HX_REQUEST" in meta or "HTTP_TURBO_FRAME" in meta:
        return False
    if "HTTP_X_TURBO_REQUEST_ID" in meta:
        return True
    # Older browsers omit Sec-Fetch headers. A service worker's pass-through has the destination "empty".
    return bool(
        meta.get("HTTP_X_REQUESTED_WITH") != "XMLHttpRequest"
        and meta.get("HTTP_SEC_FETCH_MODE", "navigate") == "navigate"
        and meta.get("HTTP_SEC_FETCH_DEST", "document") in ("document", "empty")
    )


def get_navigation_type(meta: Mapping[str, Any]) -> NavigationType:
    if not requests_whole_page(meta):
        return "fragment"
    if "HTTP_HX_HISTORY_RESTORE_REQUEST" in meta:
        return "back_forward"
    # Browsers send this header on a reload, and also on the redirect that follows a form's POST.
    return "reload" if meta.get("HTTP_CACHE_CONTROL") in ("max-age=0", "no-cache") else "navigate"


def has_opted_out(meta: Mapping[str, Any]) -> bool:
    """Return whether `meta` has Global Privacy Control or Do Not Track."""
    return "1" in (meta.get("HTTP_SEC_GPC"), meta.get("HTTP_DNT"))


def is_page_revalidation(request: HttpRequest) -> bool:
    """Return whether the 304 that answers `request` is for a page."""
    # A 304 has no Content-Type, so without Sec-Fetch headers only Accept distinguishes a stylesheet.
    accepted_types = request.META.get("HTTP_ACCEPT", "*/*")
    if accepted_types == "*/*":
        accepted_types = mimetypes.guess_type(request.path)[0] or "text/html"
    return "text/html" in accepted_types
