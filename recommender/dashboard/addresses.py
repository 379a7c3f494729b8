"""Parses the URLs and patterns that an editor enters."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl

from django.conf import settings
from django.core.exceptions import ValidationError
from django.http.request import validate_host
from django.utils.translation import gettext as _

from recommender.catalogue import pages
from recommender.url_normalization import list_configured_hosts, normalize_host

_ORIGIN = re.compile(r"(?:https?:)?//([^/?#]*)|((?:localhost|[\w-]+(?:\.[\w-]+)+)(?::\d+)?)(?=/)", re.I)
# Anchors, /.* and .+, escapes, classes, alternatives, and a ? that starts no query.
_REGEX_SYNTAX = re.compile(r"^\^|\$$|/\.\*|\.\+|\\|\[.*\]|\||\?(?![^?]*=)")
_CAMPAIGN_PARAMETER = re.compile(r"utm_\w+|\w+clid")


class Address(NamedTuple):
    site: str
    path: str
    # For an entered address: `path`, then with its trailing slash added or removed.
    path_variants: Sequence[str] = ()


def split_origin(text: str) -> tuple[str, str]:
    """Split `text` into a host, which is empty for a bare path, and the rest. The scheme is optional."""
    if origin := _ORIGIN.match(text):
        return normalize_host(origin[1] or origin[2] or ""), text[origin.end() :] or "/"
    return "", text


def parse_address(text: str) -> Address:
    """Parse a path or URL. Raise ValidationError if it cannot name a page of this project."""
    host, local_url = split_origin(text.strip())
    is_allowed = any(validate_host(name, settings.ALLOWED_HOSTS) for name in (host, f"www.{host}"))
    if host and not is_allowed and host not in map(normalize_host, list_configured_hosts()):
        raise ValidationError(_("%(host)s is not this site."), params={"host": host})
    if text.strip() and "://" not in local_url.partition("?")[0]:
        with suppress(ValueError):
            # With an explicit host, no part of the path can be taken for one.
            site, paths = pages.parse_address(f"//{host or 'localhost'}/{local_url.removeprefix('/')}", "")
            return Address(site, paths[0], paths)
    raise ValidationError(_("Enter a path such as /blog/first-post/, or a page's full address."))


def parse_pattern(text: str) -> str:
    """Normalize a pattern. Raise ValidationError if it would match other pages than it appears to."""
    local_url = split_origin(text)[1].partition("#")[0]
    if _REGEX_SYNTAX.search(local_url):
        raise ValidationError(_("The only wildcard is *, which stands for any text, as in /blog/*."))
    pattern = re.sub(r"\*+", "*", parse_address(text).path.replace("%2A", "*"))
    ignored_names = _get_parameter_names(local_url) - _get_parameter_names(pattern)
    if "*" not in local_url:
        # A pasted URL often carries these, and still means the page itself.
        ignored_names = {name for name in ignored_names if not _CAMPAIGN_PARAMETER.fullmatch(name)}
    pattern = pattern[1:] if local_url.startswith("*") else pattern
    if ignored_names:
        raise ValidationError(
            _(
                "“%(name)s” is not in QUERY_PARAMETERS, so it does not tell pages apart: this would "
                "mean %(pattern)s"
            ),
            params={"name": min(ignored_names), "pattern": pattern},
        )
    if "*" in local_url and "#" in text:
        raise ValidationError(_("A page's address has no part after #, so a pattern cannot match one."))
    return pattern


def _get_parameter_names(url: str) -> set[str]:
    return {name for name, _value in parse_qsl(url.partition("?")[2], keep_blank_values=True)}
