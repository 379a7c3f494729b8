"""Finds the images that may stand for a page on a card."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from urllib.parse import urlsplit

from selectolax.lexbor import LexborNode

MIN_LONG_SIDE, MIN_SHORT_SIDE = 100, 40
CARD_WIDTH = 500
"""The width in pixels that a card needs on a high-density screen."""
MAX_EXAMINED_IMAGES = 50

_URL_ATTRIBUTES = (
    *("data-srcset", "data-lazy-srcset", "data-src", "data-lazy-src", "data-original", "data-lazy"),
    *("srcset", "src"),
)
_SRCSET_ENTRY = re.compile(r"([^\s,]\S*?)(?:,?$|,\s|\s+(?:(\d{1,5})w)?[^,]*)")
_DECORATIVE_CLASS = re.compile(r"avatar|byline|emoji|\b(author|logo|icon|badge|rating)s?\b(?![-_]\d)", re.I)
_DECORATIVE_URL = re.compile(
    r"avatar|placeholder|/(emoji|icon)s?/|(no|missing|default)[-_]?(image|img|photo)|not[-_]found\.|"
    r"/(1x1|beacon|blank|default|favicon|icon|loader|loading|pixel|spacer|spinner|transparent)\.|"
    r"[/_-]logo\.",
    re.IGNORECASE,
)
_PHOTO_PATH = re.compile(r"\.(avif|jpe?g|png|webp)$", re.IGNORECASE)


def is_content_url(url: str) -> bool:
    """Return False for an inline image, and for a URL that names a placeholder, logo or icon."""
    return bool(url) and not url.startswith("data:") and not _DECORATIVE_URL.search(url)


def iter_content_images(images: Iterable[LexborNode], page_url: str) -> Iterator[str]:
    """Yield the unresolved URL of each `img` that is not an avatar, an icon or a tracking pixel."""
    for image in islice(images, MAX_EXAMINED_IMAGES):
        url = next(filter(is_content_url, _iter_urls(image)), "")
        with suppress(ValueError):
            if url and not _is_decorative(image) and not _may_be_tracker(image, url, page_url):
                yield url


def _iter_urls(image: LexborNode) -> Iterator[str]:
    """Yield the image's URLs, best first: a lazy loader's `src` is only a placeholder."""
    picture = image.parent
    sources = picture.css("source") if picture and picture.tag == "picture" else []
    for node in image, *sources:
        for name in _URL_ATTRIBUTES:
            if value := node.attrs.sget(name).strip():
                yield _select_from_srcset(value) if name.endswith("srcset") else value


def _select_from_srcset(srcset: str) -> str:
    """Return the smallest entry that is CARD_WIDTH wide, or else the widest."""
    widths = {url: int(width or 0) for url, width in _SRCSET_ENTRY.findall(srcset[:10_000])}
    return min(widths, key=lambda url: (widths[url] < CARD_WIDTH, abs(widths[url] - CARD_WIDTH)), default="")


def _is_decorative(image: LexborNode) -> bool:
    style = image.attrs.sget("style")
    sides = [int(side) for side in re.findall(r"(?<![-\w])(?:width|height):\s*(\d{1,5})px", style)]
    # A lazy loader may declare the size of its placeholder, which is then 1 by 1.
    if not image.attrs.sget("src").startswith("data:"):
        sizes = (image.attrs.sget(name).removesuffix("px")[:5] for name in ("width", "height"))
        sides = sides or [int(size) for size in sizes if size.isdecimal()]
    if sides and (min(sides) < MIN_SHORT_SIDE or max(sides) < MIN_LONG_SIDE):
        return True
    if "hidden" in image.attrs or re.search(r"display:\s*none", style):
        return True
    node: LexborNode | None = image
    for _ in range(3):
        if node is None or node.tag in ("article", "main", "body"):
            break
        if _DECORATIVE_CLASS.search(f"{node.attrs.sget('class')} {node.attrs.sget('itemprop')}"):
            return True
        node = node.parent
    return False


def _may_be_tracker(image: LexborNode, url: str, page_url: str) -> bool:
    """Return whether the image is from another host, with nothing to show that it is a picture."""
    parts = urlsplit(url)
    is_described = any(image.attrs.sget(name) for name in ("alt", "width", "srcset", "loading", "data-src"))
    is_foreign = parts.netloc not in ("", urlsplit(page_url).netloc)
    return is_foreign and not is_described and not _PHOTO_PATH.search(parts.path)
