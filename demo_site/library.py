"""The demo's topics and articles, loaded from content/*.toml."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

# [some words](slug-of-an-article)
_LINK = re.compile(r"\[(.+?)\]\((.+?)\)")


@dataclass(eq=False)
class Topic:
    slug: str
    title: str
    summary: str
    hue: int
    articles: list[Article] = field(default_factory=list, repr=False)

    @property
    def url(self) -> str:
        return f"/{self.slug}/"


@dataclass(eq=False)
class Article:
    topic: Topic
    slug: str
    title: str
    summary: str
    # An SVG path in a box of 100 by 100.
    drawing: str
    text: str
    # Only the shop's articles have one.
    price: float = 0

    @property
    def url(self) -> str:
        return f"{self.topic.url}{self.slug}/"

    @property
    def links(self) -> list[Article]:
        return [ARTICLES[slug] for _, slug in _LINK.findall(self.text)]

    @property
    def paragraphs(self) -> list[SafeString]:
        return [mark_safe(_LINK.sub(_render_link, escape(text))) for text in self.text.strip().split("\n\n")]


def _render_link(link: re.Match[str]) -> str:
    return format_html('<a href="{}">{}</a>', ARTICLES[link[2]].url, mark_safe(link[1]))


def _load_topic(file: Path) -> Topic:
    values = tomllib.loads(file.read_text(encoding="utf-8"))
    articles = values.pop("articles")
    topic = Topic(**values)
    topic.articles = [Article(topic, **article) for article in articles]
    return topic


TOPICS = {
    topic.slug: topic for topic in map(_load_topic, sorted(Path(__file__).parent.glob("content/*.toml")))
}
ARTICLES = {article.slug: article for topic in TOPICS.values() for article in topic.articles}
MEMBERS, SHOP = TOPICS["members"], TOPICS["shop"]
PUBLIC_TOPICS = [topic for topic in TOPICS.values() if topic not in (MEMBERS, SHOP)]
PRODUCTS = {product.slug: product for product in SHOP.articles}
