"""Masks the paths that are known only from visits and may contain a secret, such as unsubscribe links.

A masked page has a keyed digest for its path, `/<secret>/#0f3a...`, and its route for its title. The digest
identifies the row if the crawler finds the path later, so a false positive loses no visits.
"""

import re
from collections.abc import Collection, Iterable
from hashlib import blake2b
from urllib.parse import unquote

from django.urls import ResolverMatch
from django.utils.crypto import salted_hmac

from recommender.catalogue import bulk
from recommender.catalogue.url_patterns import format_route, resolve_route
from recommender.models.pages import Page

_SEPARATOR = re.compile(r"[/?&=]")
_AFTER_KEYWORD = re.compile(
    r"[/?&=]([a-z]+[-_])?(reset|unsubscribe|opt-?out|confirm(ation)?|verif(y|ication)|activat(e|ion)"
    r"|invit(e|ation)s?|magic-?link|shared?|tokens?)([-_][a-z]+)?[/?&=]+[^/?&=]",
    re.IGNORECASE,
)
_CHARACTER_CLASS_CHANGE = re.compile(
    r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])|(?<=[A-Za-z\d])[A-Z](?=[a-z])"
)
_IDENTIFIER = re.compile(r"\d{12}|[\da-f]{20}|[\da-f]{8}(-[\da-f]{4}){3}|[^@]@[^@]+\.\w", re.IGNORECASE)


def is_masked(path: str) -> bool:
    """A normalized path never contains `#`."""
    return "#" in path


def mask_paths(paths: Iterable[str]) -> dict[str, str]:
    """Map each of the normalized `paths` to its masked form."""
    key = salted_hmac("recommender.path", "", algorithm="sha256").digest()
    return {
        path: f"/<secret>/#{blake2b(path.encode(), key=key, digest_size=10).hexdigest()}" for path in paths
    }


def lookup_masked_ids(site: str, paths: Iterable[str]) -> dict[str, int]:
    """Return the id of each of `paths` that has a masked row."""
    masked_paths = mask_paths(paths)
    ids = bulk.lookup_ids(Page, site, masked_paths.values())
    return {path: ids[masked_path] for path, masked_path in masked_paths.items() if masked_path in ids}


def find_secret_routes(paths: Iterable[str], public_routes: Collection[str]) -> dict[str, str]:
    """Map those of `paths` that must be masked to their routes.

    A path stays whole only if an editor might allow it: its route has no parameter, or is one of
    `public_routes`. While those are unknown, only the text of a path can show a secret.
    """
    routes = {}
    for path in paths:
        has_token = bool(_AFTER_KEYWORD.search(path)) or any(map(_is_token, _SEPARATOR.split(path)))
        if has_token or public_routes:
            route = format_route(match := resolve_route(path))
            if has_token or (route not in public_routes and _has_parameters(path, match)):
                routes[path] = route
    return routes


def _has_parameters(path: str, match: ResolverMatch | None) -> bool:
    return not match or "?" in path or any(match.args) or "<" in match.route


def _is_token(segment: str) -> bool:
    """Return whether `segment` is an email address, or changes case and digits too often to be words."""
    if len(segment) < 6 or (segment.isalpha() and segment.islower()):
        return False
    text = unquote(segment)
    change_count = len(_CHARACTER_CLASS_CHANGE.findall(text))
    return bool(_IDENTIFIER.search(text)) or change_count >= max(4, len(text) / 6)
