"""Reads what a page declares about itself in schema.org's vocabulary and in Open Graph."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from selectolax.lexbor import LexborNode

from recommender.models.pages import PageType

_ITEM_TYPE = re.compile(
    r"\w*(Article|Posting|Event|Episode)|Product(Group)?|Recipe|Book|Movie|Course|HowTo|(Item|QA)Page"
)
_INDEX_TYPES = frozenset(["CollectionPage", "SearchResultsPage"])


class StructuredData(NamedTuple):
    # A PageType, or empty.
    page_type: str
    image: str


def parse_structured_data(root: LexborNode, open_graph_type: str) -> StructuredData:
    entities = [
        entity
        for script in root.css('script[type="application/ld+json" i]')[:20]
        for entity in _iter_entities(script.text())
    ]
    entities += [
        {"@type": node.attrs.sget("itemtype")} for node in root.css("[itemtype]:not([itemprop])")[:20]
    ]
    items = [entity for entity in entities if any(map(_ITEM_TYPE.fullmatch, _iter_types(entity)))]
    if any(name in _INDEX_TYPES for entity in entities for name in _iter_types(entity)):
        return StructuredData(PageType.INDEX, "")
    # An index page may declare each item that it lists.
    if len(items) == 1:
        return StructuredData(PageType.ITEM, _get_image_url(items[0].get("image")))
    return StructuredData(PageType.ITEM if open_graph_type.startswith(("article", "product")) else "", "")


def _iter_entities(source: str) -> Iterator[dict[str, Any]]:
    with suppress(ValueError, RecursionError):
        for value in _to_list(json.loads(source, strict=False)):
            if isinstance(value, dict):
                yield from (
                    each for each in [value, *_to_list(value.get("@graph"))] if isinstance(each, dict)
                )


def _iter_types(entity: dict[str, Any]) -> Iterator[str]:
    return (str(name).rpartition("/")[2] for name in _to_list(entity.get("@type")))


def _get_image_url(value: Any) -> str:
    image = next(iter(_to_list(value)), None)
    url = image.get("url") if isinstance(image, dict) else image
    return url.strip() if isinstance(url, str) else ""


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
