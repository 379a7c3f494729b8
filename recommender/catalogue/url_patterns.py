"""Groups paths by their route in the URLconf, or by their shape: a CMS serves every page from one route."""

import re
from urllib.parse import unquote

from django.conf import settings
from django.urls import ResolverMatch, resolve
from django.utils import translation

from recommender.url_normalization import get_mount_prefix, get_prefix_code

NO_ROUTE = "(no URL pattern)"
DATE = "<date>"
_MONTH = (
    r"(?:0?[1-9]|1[0-2]|w(?:eek)?[/-]?\d\d?|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})"
)
_DATE = re.compile(
    rf"(?<=[/=])(?:19|2\d)\d\d(?:[/-]{_MONTH}(?:[/-]\d\d?)?|[01]\d[0-3]\d)(?=[/?&]|$)", re.IGNORECASE
)
_LANGUAGE = re.compile(r"[a-z]{2}(-[a-z]{2,4})?", re.IGNORECASE)


def resolve_route(path: str) -> ResolverMatch | None:
    # `i18n_patterns` matches only the active language's prefix.
    with translation.override(get_prefix_code(path) or settings.LANGUAGE_CODE):
        try:
            return resolve(unquote(path.partition("?")[0]).removeprefix(get_mount_prefix()))
        except Exception:
            # A path converter can raise anything. The request then reports it for that URL alone.
            return None


def format_route(match: ResolverMatch | None) -> str:
    return f"/{match.route.removeprefix('^')}"[:300] if match else NO_ROUTE


def get_url_pattern(path: str) -> str:
    """Return the shape of `path`, such as `/blog/*/`, `/item/<n>/` or `/calendar/<date>/`."""
    base_path, _, query = _DATE.sub(DATE, path).partition("?")
    segments = base_path.split("/")
    # The section keeps its name, and so does a language before it.
    section_index = 2 if _LANGUAGE.fullmatch(segments[1]) else 1
    for index, segment in enumerate(segments):
        is_section = index <= section_index and any(segments[index + 1 :])
        if segment.isdecimal():
            segments[index] = "<n>"
        elif segment and segment != DATE:
            segments[index] = re.sub(r"\d+", "<n>", segment) if is_section else "*"
    return "/".join(segments) + (query and "?" + re.sub(f"=(?!{DATE})[^&]*", "=*", query))


def is_calendar_pattern(pattern: str) -> bool:
    """Return whether a date is the last variable part of `pattern`. A dated post has a slug after it."""
    return pattern.rstrip("/").endswith(DATE) or f"={DATE}" in pattern
