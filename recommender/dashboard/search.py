"""Searches the catalogue by title or address."""

import re
from urllib.parse import quote

from django.db.models import Case, Q, QuerySet, When

from recommender.dashboard.addresses import split_origin
from recommender.models.pages import Page
from recommender.url_normalization import MAX_PATH_LENGTH, normalize_path

MAX_WORDS = 8
_APOSTROPHES = re.compile("['‘’]")
# Quotation marks vary with the keyboard, and separators with the title's template.
_PUNCTUATION = '"“”„«»|·•:–—-'


def parse_search_path(word: str) -> str | None:
    """Return the normalized path that `word` names, or None if it is not a path or a URL."""
    return normalize_path(split_origin(word)[1])


def search_pages(pages: QuerySet[Page], text: str) -> QuerySet[Page]:
    """Filter `pages` to those whose title or path has each word of `text`. An exact address sorts first."""
    words = text.replace("\0", "")[:MAX_PATH_LENGTH].split()
    words = [word.strip(_PUNCTUATION) for word in words if word.strip(_PUNCTUATION)][:MAX_WORDS]
    matches = pages.filter(*(_build_word_filter(word, "title") for word in words))
    if len(words) > 1 and not matches.exists():
        # A title copied from a browser tab ends with the site's name, which only this column keeps.
        matches = pages.filter(*(_build_word_filter(word, "content__title") for word in words))
    paths = list(filter(None, map(parse_search_path, words)))
    exact_first = [Case(When(path__in=paths, then=0), default=1)] if paths else []
    return matches.order_by(*exact_first, "-visits", "id")


def _build_word_filter(word: str, title_field: str) -> Q:
    variants = {_APOSTROPHES.sub(apostrophe, word) for apostrophe in "'’"}
    # SQLite ignores the case of ASCII letters only.
    variants |= {
        change(each) for each in variants if not each.isascii() for change in (str.lower, str.capitalize)
    }
    condition = Q(path__icontains=parse_search_path(word) or quote(word, errors="replace"))
    for variant in sorted(variants):
        condition |= Q(**{f"{title_field}__icontains": variant})
    return condition
