"""Normalizes titles and strips the site's name from them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

_SEPARATOR = re.compile(r" (?:[-|–—·•»«›/~:]|::|//)(?= |$)|[|｜]")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\ud800-\udfff]")


def normalize_text(text: str, max_length: int) -> str:
    """Collapse whitespace, truncate to `max_length`, and drop characters that a database cannot store."""
    return _CONTROL.sub("", " ".join(text.split())[:max_length]).strip()


def clean_titles(pages: Mapping[int, tuple[str, str]], all_titles: Collection[str] = ()) -> dict[int, str]:
    """Map page ids to display titles. `pages` has one language's (title, heading) pairs."""
    title_counts, pair_counts = Counter(title for title, _ in pages.values()), Counter(pages.values())
    suffixes = _find_common_affixes(title_counts, _iter_suffixes, 0.5) or _find_common_affixes(
        all_titles, _iter_suffixes, 0.5
    )
    prefixes = [] if suffixes else _find_common_affixes(title_counts, _iter_prefixes, 0.6)

    def choose_title(title: str, heading: str) -> str:
        # A title inherited from the base template does not identify the page.
        if heading and title_counts[title] > max(2, 2 * pair_counts[title, heading]):
            return heading
        for suffix in suffixes:
            if f" {title}".endswith(suffix):
                return title[: -len(suffix)] or heading
        prefix = next(filter(title.startswith, prefixes), "")
        remainder = title.removeprefix(prefix).rstrip(" -|–—·")
        return title if remainder.isdecimal() else remainder or heading

    return {page: choose_title(*texts) for page, texts in pages.items()}


def _iter_suffixes(title: str) -> Iterable[str]:
    return (title[match.start() :] for match in _SEPARATOR.finditer(title))


def _iter_prefixes(title: str) -> Iterable[str]:
    return (title[: match.end()] + " " for match in _SEPARATOR.finditer(title))


def _find_common_affixes(
    titles: Collection[str], iter_affixes: Callable[[str], Iterable[str]], min_share: float
) -> list[str]:
    """Return the variants of the site's name, with separator and tagline, longest first."""
    counts = Counter(affix for title in titles for affix in iter_affixes(title))
    max_count = max(counts.values(), default=0)
    if max_count < min_share * len(titles):
        return []
    return sorted(
        (affix for affix, count in counts.items() if count >= max(2, 0.6 * max_count)), key=len, reverse=True
    )
