"""Decides which links the crawler follows, and resolves them to normalized paths."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from recommender.catalogue.url_patterns import resolve_route
from recommender.conf import get_config
from recommender.url_normalization import (
    MAX_PATH_LENGTH,
    get_mount_prefix,
    is_recordable,
    normalize_host,
    normalize_path,
)

_PAGINATION_PARAMETER = re.compile(
    r"(\w+[-_])?page|page[-_]?(no|num|number)|paged|pg|p|offset|start", re.IGNORECASE
)
_TRACKING_PARAMETER = re.compile(r"utm_\w+|ref|fbclid|gclid")
_FILE_EXTENSION = re.compile(
    r"\.(avif|css|csv|docx?|epub|gif|gz|ico|ics|jpe?g|mov|mp[34]|pdf|png|pptx?|svg|web[mp]|xlsx?|zip)$", re.I
)
_LOGOUT_PATH = re.compile(r"/([a-z]+[-_])?(log|sign)[-_]?(out|off)([-_.][a-z]+)?(/|$)", re.IGNORECASE)
_LOGOUT_NAME = re.compile(r"((?<![a-z])(log|sign)|Log|Sign)[-_]?[oO]ut(?![a-z])")
# A relative link on a view that answers any path leads to /a/a/a/a/...
_REPEATED_SEGMENTS = re.compile(r"((?:/[^/]+){1,3})\1{3}(/|$)")


class LinkTarget(NamedTuple):
    path: str
    # For a later page of a paginated index, the path of its first page.
    index_path: str = ""


def is_logout_path(path: str) -> bool:
    """Detect a logout URL by its path, its URL name or its view's name."""
    if match := resolve_route(path):
        view = getattr(match.func, "view_class", match.func)
        view_names = [getattr(view_type, "__name__", "") for view_type in getattr(view, "__mro__", [view])]
        if _LOGOUT_NAME.search(" ".join([match.url_name or "", *view_names])):
            return True
    return bool(_LOGOUT_PATH.search(path.partition("?")[0]))


class LinkResolver:
    """Resolves the links of the site whose host names are `host_names`."""

    def __init__(self, host_names: Collection[str]) -> None:
        self.host_names = host_names
        self.prefix = get_mount_prefix()
        # Menus repeat the same links on every page.
        self.resolve_url = lru_cache(20_000)(self._resolve_url)

    def get_local_path(self, url: str, base: str, any_host: bool = False) -> str | None:
        """Return the path and query of `url`, or None if it is on another site."""
        try:
            parts = urlsplit(url if url[:1] == "/" and "/." not in url else urljoin(base, url))
        except ValueError:
            return None
        foreign = parts.netloc and not any_host and normalize_host(parts.netloc) not in self.host_names
        if foreign or parts.scheme not in ("", "http", "https"):
            return None
        path = parts.path or "/"
        if not f"{path}/".startswith(f"{self.prefix}/"):
            return None
        return f"{path}?{parts.query}" if parts.query else path

    def resolve_link(self, url: str, base: str) -> LinkTarget | None:
        """Return the target of `url`, or None if the crawler does not follow it."""
        return self.resolve_url(url, "/" if url[:1] == "/" else base)

    def _resolve_url(self, url: str, base: str, any_host: bool = False) -> LinkTarget | None:
        target = self.get_local_path(url, base, any_host) if len(url) < 4 * MAX_PATH_LENGTH else None
        path = normalize_path(target) if target else None
        if not target or not path or not is_recordable(path):
            return None
        base_path = path.partition("?")[0]
        if (
            _FILE_EXTENSION.search(base_path)
            or _LOGOUT_PATH.search(base_path)
            or _REPEATED_SEGMENTS.search(base_path)
        ):
            return None
        page_parameters = get_config().QUERY_PARAMETERS
        others = [
            (name, value)
            for name, value in parse_qsl(target.partition("?")[2], keep_blank_values=True)
            if name not in page_parameters and not _TRACKING_PARAMETER.fullmatch(name)
        ]
        if not others:
            return LinkTarget(path)
        paging = [
            (name, value)
            for name, value in others
            if _PAGINATION_PARAMETER.fullmatch(name) and value.isdecimal()
        ]
        if not paging:
            return None
        if paging[0] == ("page", "1"):
            return LinkTarget(path)
        paginated_path = f"{path}{'&' if '?' in path else '?'}{urlencode(paging[:1])}"
        return LinkTarget(paginated_path, path) if len(paginated_path) <= MAX_PATH_LENGTH else None
