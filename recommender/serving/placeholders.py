"""The markers around a list in a page, which let a personal list replace the default one."""

from functools import lru_cache
from typing import Any

from django.core.signals import setting_changed
from django.core.signing import BadSignature, Signer
from django.dispatch import receiver
from msgspec import Struct

from recommender.serving.query import RecommendationQuery

# Elements, because minifiers remove comments.
OPEN_PREFIX, OPEN_SUFFIX = '<template data-recommender="~', '"></template>'
CLOSE = "<template data-recommender-end></template>"

_ENCODED_MARKERS = OPEN_PREFIX.encode(), OPEN_SUFFIX.encode(), CLOSE.encode()
_SALT = "recommender.placeholder"


class Placeholder(Struct, frozen=True, cache_hash=True):
    query: RecommendationQuery
    template: str
    locale: str | None


type PlaceholderMatch = tuple[Placeholder, int, int]
"""A placeholder, with the start and end offsets of its content."""


@lru_cache(256)
def sign_placeholder(placeholder: Placeholder) -> str:
    """Return the token that the script sends back. It has no timestamp, so the page's ETag is stable."""
    fields = [placeholder.query.to_json(), placeholder.template, placeholder.locale]
    return Signer(salt=_SALT).sign_object(fields, compress=True)


@lru_cache(256)
def parse_token(token: str) -> Placeholder | None:
    try:
        query, template, locale = Signer(salt=_SALT).unsign_object(token.removeprefix("~"))
        return Placeholder(RecommendationQuery.from_json(query), template, locale)
    except BadSignature, TypeError, ValueError:
        return None


def wrap_html(placeholder: Placeholder, html: str) -> str:
    return f"{OPEN_PREFIX}{sign_placeholder(placeholder)}{OPEN_SUFFIX}{html}{CLOSE}"


def find_placeholders(body: bytes) -> list[PlaceholderMatch]:
    prefix, suffix, close = _ENCODED_MARKERS
    matches, end = [], 0
    # Searching for one rare byte first is much faster than searching for the prefix.
    while (tilde := body.find(b"~", end)) >= 0:
        if (marker := body.find(prefix, max(end, tilde - len(prefix)))) < 0:
            break
        token_end = body.find(suffix, marker)
        if token_end < 0 or (end := body.find(close, token_end)) < 0:
            break
        if placeholder := parse_token(body[marker + len(prefix) : token_end].decode("latin-1")):
            matches.append((placeholder, token_end + len(suffix), end))
    return matches


@receiver(setting_changed)
def _clear_caches(**kwargs: Any) -> None:
    sign_placeholder.cache_clear()
    parse_token.cache_clear()
