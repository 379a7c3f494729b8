"""Classifies a response: whether it is a public page, and which links it has."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from django.conf import settings
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch

from recommender.catalogue.crawler.client import ROBOTS_AGENT, CrawlResponse
from recommender.catalogue.crawler.link_resolution import LinkResolver, LinkTarget
from recommender.catalogue.crawler.nesting import is_too_deeply_nested
from recommender.catalogue.extraction.html import Document, parse_html
from recommender.catalogue.view_inspection import ViewInfo
from recommender.models.pages import Reason
from recommender.models.rendered_lists import QUERIES_HEADER
from recommender.url_normalization import get_path_language, normalize_language, normalize_path

_REASON_BY_STATUS = {401: Reason.LOGIN, 403: Reason.LOGIN, 404: Reason.GONE, 410: Reason.GONE}
_DIRECTIVES_WITH_VALUES = ("max-snippet", "max-image-preview", "max-video-preview", "unavailable_after")
_PRIVATE = re.compile(r"\b(private(?!=)|no-store)\b", re.IGNORECASE)
_LOGIN_PATH = re.compile(r"/(log|sign)[-_]?in/?$", re.IGNORECASE)


@dataclass
class CrawlResult:
    # Empty if it passes.
    reason: str = ""
    detail: str = ""
    # The path of its redirect's target, or of its canonical page.
    points_to: str | None = None
    # A rate limit or an outage gives the same response.
    may_be_throttled: bool = False
    is_resumable: bool = False
    is_probe_timeout: bool = False
    # None leaves `Page.probe_status` as it is.
    probe_status: str | None = None
    document: Document | None = None
    language: str = ""
    view: ViewInfo = field(default_factory=ViewInfo)
    links: list[LinkTarget] = field(default_factory=list)
    menu_links: list[LinkTarget] = field(default_factory=list)
    main_links: list[LinkTarget] = field(default_factory=list)
    # The paths that it links to with nofollow or with a query string.
    unfollowed_paths: set[str] = field(default_factory=set)
    # Its `RenderedLists.queries`; None if the middleware did not report them.
    queries: str | None = None
    # Child sitemaps, or the later pages of an index.
    link_sources: list[LinkTarget] = field(default_factory=list)


def classify_failure(response: CrawlResponse) -> CrawlResult | None:
    """Return the result for a `response` that has no body to parse; otherwise None."""
    if response.status == 200:
        return CrawlResult(Reason.TOO_LARGE) if response.is_truncated else None
    if not response.status:
        return CrawlResult(Reason.LOGOUT)
    reason = Reason.ERROR if response.is_error else _REASON_BY_STATUS.get(response.status, Reason.REFUSED)
    # Bot protection answers 202 with a challenge.
    may_be_throttled = response.is_error or response.status in (202, 403)
    detail = response.exception_name[:80] or f"HTTP {response.status}"
    return CrawlResult(reason, detail, may_be_throttled=may_be_throttled, is_resumable=response.is_resumable)


def classify_response(path: str, response: CrawlResponse, resolver: LinkResolver) -> CrawlResult:
    try:
        if response.location:
            return _classify_redirect(path, response, resolver)
        return classify_failure(response) or _classify_page(path, response, resolver)
    except Exception as error:
        # Whatever one response contains, it must not stop the crawl.
        return CrawlResult(Reason.NOT_HTML, type(error).__name__[:80])


def parse_response(response: CrawlResponse) -> Document | None:
    """Parse the body of `response`. Return None if that would take too long."""
    try:
        html = response.body.decode(response.charset, "replace")
    except LookupError, UnicodeError:
        html = response.body.decode(errors="replace")
    return None if is_too_deeply_nested(html) else parse_html(html, response.url)


def _parse_robots_header(header: str) -> set[str]:
    """Return the directives of an X-Robots-Tag header that name no bot, or name this one."""
    directives, is_applicable = set(), True
    for item in header.lower().split(","):
        name, colon, value = map(str.strip, item.partition(":"))
        if colon and name not in _DIRECTIVES_WITH_VALUES and " " not in name:
            # A bot's name applies to every directive up to the next name.
            is_applicable, item = name in (ROBOTS_AGENT, "*", "all", "robots"), value
        if is_applicable:
            directives |= _split_directives(item)
    return directives


def _split_directives(text: str) -> set[str]:
    # "none" is both noindex and nofollow, but "max-image-preview: none" is neither.
    return set(re.findall(r"[\w-]+(?::\s*[\w-]+)?", text.lower()))


def _classify_page(path: str, response: CrawlResponse, resolver: LinkResolver) -> CrawlResult:
    if not response.is_html:
        return CrawlResult(Reason.NOT_HTML)
    if not (document := parse_response(response)):
        return CrawlResult(Reason.TOO_LARGE)
    if document.asks_password:
        return CrawlResult(Reason.PASSWORD)

    directives = _split_directives(document.robots) | _parse_robots_header(
        response.headers.get("x-robots-tag", "")
    )
    language = get_path_language(path) or document.language or response.headers.get("content-language", "")
    result = CrawlResult(document=document, language=normalize_language(language[:20]), view=response.view)
    result.queries = response.headers.get(QUERIES_HEADER)
    if _PRIVATE.search(response.headers.get("cache-control", "")):
        result.reason = Reason.PRIVATE
        return result
    if directives & {"noindex", "none"}:
        result.reason = Reason.NOINDEX
    if not directives & {"nofollow", "none"}:
        result.links = _resolve_links(document.links, document, resolver)
        result.link_sources = [link for link in result.links if link.index_path]
        result.menu_links = _resolve_links(document.menu_links, document, resolver)
        result.main_links = _resolve_links(document.main_links, document, resolver)
    unfollowed_urls = [
        url for url in document.links if "?" in url or not result.links
    ] + document.nofollow_links
    local_urls = filter(None, (resolver.get_local_path(url, document.base) for url in unfollowed_urls))
    result.unfollowed_paths = set(filter(None, map(normalize_path, local_urls)))
    canonical = resolver.resolve_link(document.canonical, document.base) if document.canonical else None
    if canonical and not canonical.index_path and canonical.path != path and not result.reason:
        result.points_to = canonical.path
    return result


def _resolve_links(urls: list[str], document: Document, resolver: LinkResolver) -> list[LinkTarget]:
    return [link for url in urls if (link := resolver.resolve_link(url, document.base))]


def _classify_redirect(path: str, response: CrawlResponse, resolver: LinkResolver) -> CrawlResult:
    target = urlsplit(response.location)
    detail = f"HTTP {response.status}"
    # A login redirect carries the requested path in a query parameter.
    requested_path = unquote(urlsplit(response.url).path)
    has_return_path = any(
        unquote(value).partition("?")[0] in (requested_path, response.url)
        for _, value in parse_qsl(target.query)
    )
    if (has_return_path and requested_path != "/") or _is_login_path(target.path):
        return CrawlResult(Reason.LOGIN, detail)
    link = resolver.resolve_link(response.location, "/")
    if link is None or link.index_path or link.path == path:
        return CrawlResult(Reason.REDIRECT, detail)
    return CrawlResult(Reason.MOVED if response.status in (301, 308) else Reason.REDIRECT, detail, link.path)


def _is_login_path(path: str) -> bool:
    with suppress(NoReverseMatch):
        if normalize_path(path) == urlsplit(resolve_url(settings.LOGIN_URL)).path != "/":
            return True
    return bool(_LOGIN_PATH.search(path))
