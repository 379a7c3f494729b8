"""Parses an HTML page's metadata, main text and links."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

from recommender.catalogue.extraction.descriptions import find_paragraphs, truncate_description
from recommender.catalogue.extraction.images import is_content_url, iter_content_images
from recommender.catalogue.extraction.layout import Layout, analyze_layout
from recommender.catalogue.extraction.structured_data import parse_structured_data
from recommender.catalogue.extraction.titles import normalize_text
from recommender.models.pages import PageType

MAX_TEXT_LENGTH = 8000
MAX_LINKS = 20_000
MAX_CANDIDATES = 3
"""Paragraphs and images kept of a page, in case the first are shared by the whole site."""
MAX_BARE_FORM_LENGTH = 200
"""With less text than this, an email field is the page's purpose, and not a newsletter box beside it."""

# Removed from the source, since the host's template may have unbalanced tags between the markers.
_RECOMMENDATION_LIST = re.compile(
    r"<template data-recommender[=\s>].*?(?:<template data-recommender-end|\Z)", re.DOTALL
)
_IGNORED = "script, style, svg, iframe, .recommendations[role=navigation]"
_SIDEBARS = ["aside", "[role=complementary]", ".sidebar", "#sidebar"]
_MENUS = [
    "nav",
    "[role=navigation]",
    *(prefix + name for prefix in ".#" for name in ("nav", "navbar", "menu")),
]
_HEADERS_AND_FOOTERS = [
    *(f"{selector}:not(article *)" for selector in ("header", "footer", ".header", ".footer")),
    *("[role=banner]", "[role=contentinfo]", "#header", "#footer", ".site-header", ".site-footer"),
]
# Expanded, since the parser mismatches an :is() in ancestor position.
_OUTSIDE_SIDEBARS = "".join(f":not({sidebar} *)" for sidebar in _SIDEBARS)
_MENU = f":is({', '.join(_MENUS + _HEADERS_AND_FOOTERS)}){_OUTSIDE_SIDEBARS}"
_SECONDARY = ", ".join([*_SIDEBARS, *_MENUS, "dialog", "[role=dialog]", ".modal"])
_PASSWORD = "input[type=password i]"
# Inside the main content, but about other pages or by other people.
_SUPPLEMENTARY = ", ".join(
    [
        *(f"[{name}*={word} i]" for name in ("class", "id") for word in ("related", "breadcrumb")),
        *(prefix + name for prefix in ".#" for name in ("comments", "comment-form", "similar", "pagination")),
        *("address", "[itemprop=author]"),
    ]
)
_TEXT_INPUT = "input:is(:not([type]), [type=text i], [type=email i], [type=tel i])"
_EMAIL_FORM_INPUT = "form[method=post i] input[type=email i]"
_PURCHASE_FORM = "form[method=post i]:is([action*=cart i], [action*=basket i])"


@dataclass
class Document:
    title: str
    heading: str
    # The candidates for its card, best first.
    descriptions: list[str]
    language: str
    text: str
    # The base URL of relative links.
    base: str
    # Unresolved, as in the source.
    images: list[str]
    canonical: str
    links: list[str]
    menu_links: list[str]
    main_links: list[str]
    nofollow_links: list[str]
    # The URLs of its translations, by their `hreflang` links.
    alternates: list[str]
    layout: Layout
    # The PageType that its markup declares, or empty.
    page_type: str
    # Its main content has a form that takes text, other than a search or a newsletter box.
    has_form: bool
    robots: str
    asks_password: bool


def parse_html(html: str, url: str) -> Document:
    tree = LexborHTMLParser(_RECOMMENDATION_LIST.sub("<template></template><template hidden", html))
    root = tree.root
    assert root is not None  # The parser adds it when it is missing.
    structured_data = parse_structured_data(root, _get_meta(root, "og:type"))
    _remove_nodes(root, _IGNORED)
    base = url
    with suppress(ValueError):
        base = urljoin(url, _get_attribute(root, "base[href]", "href"))
    title_node = root.css_first("title")
    title = normalize_text(title_node.text() if title_node else "", 300) or normalize_text(
        _get_meta(root, "og:title"), 300
    )
    descriptions = [_get_meta(root, "description"), _get_meta(root, "og:description")]
    images = [_get_meta(root, "og:image"), _get_meta(root, "twitter:image"), structured_data.image]
    alternates = _get_links(root, "link[hreflang][href]")
    canonical = _get_attribute(root, "link[rel~=canonical i]", "href")
    robots = [
        node.attrs.sget("content")
        for node in root.css("meta[name=robots i], meta[name=django-recommender i]")
    ]
    links = _get_links(root, "a[href], area[href], link[rel~=next i][href], link[hreflang][href]")
    nofollow_links = [
        node.attrs.sget("href").strip() for node in root.css("a[href][rel~=nofollow i]")[:MAX_LINKS]
    ]
    menu_links = [link for menu in root.css(_MENU)[:50] for link in _get_links(menu, "a[href]")]
    all_headings = _get_headings(root, "h1")
    has_password = root.css_first(_PASSWORD) is not None

    main = main_landmark = root.css_first("main:not([hidden]), [role=main]")
    if main is None:
        # A "skip to content" link may lead to an empty element.
        candidates = (node for node in root.css("#main, #content, #main-content") if node.text().strip())
        main = next(candidates, tree.body or root)
        _remove_nodes(main, ", ".join(_HEADERS_AND_FOOTERS))
    _remove_nodes(main, _SECONDARY)
    headings = [*_get_headings(main, "h1"), *all_headings, *_get_headings(main, "h2")]
    # Without a main landmark, whatever precedes the heading is the site's header.
    tags = [node.tag for node in main.css(f":is(h1, {_PASSWORD})")]
    asks_password = "input" in (tags[tags.index("h1") :] if main_landmark is None and "h1" in tags else tags)
    _remove_nodes(main, "noscript, select, button")
    text = normalize_text(main.text(separator=" "), MAX_TEXT_LENGTH)
    main_links = _get_links(main, "a[href]")

    _remove_nodes(main, f":is({_SUPPLEMENTARY}):not(:has(h1))")
    is_bare_form = len(text) < MAX_BARE_FORM_LENGTH and main.css_first(_EMAIL_FORM_INPUT) is not None
    has_form = is_bare_form or any(map(_takes_text, main.css("form")[:50]))
    is_for_sale = len(main.css(_PURCHASE_FORM)) == 1
    _remove_nodes(main, "label, legend, textarea, [hidden]")
    layout, own_blocks = analyze_layout(main, url)
    descriptions += find_paragraphs(own_blocks, MAX_CANDIDATES)
    own_image_ids = {image.mem_id for block in own_blocks for image in block.images}
    own_images = (image for image in main.css("img") if image.mem_id in own_image_ids)
    images += islice(iter_content_images(own_images, url), MAX_CANDIDATES)
    return Document(
        title=title,
        heading=next((heading for heading in headings if heading != title), title if headings else ""),
        descriptions=[
            each for each in dict.fromkeys(map(truncate_description, descriptions)) if each not in ("", title)
        ],
        language=root.attrs.sget("lang"),
        text=text,
        base=base,
        images=list(filter(is_content_url, dict.fromkeys(images))),
        canonical=canonical,
        links=links,
        menu_links=menu_links,
        main_links=main_links,
        nofollow_links=nofollow_links,
        alternates=alternates,
        layout=layout,
        page_type=structured_data.page_type or (PageType.ITEM if is_for_sale else ""),
        has_form=has_form,
        robots=",".join(robots),
        asks_password=asks_password or (has_password and not text),
    )


def _takes_text(form: LexborNode) -> bool:
    is_post = form.attrs.sget("method").lower() == "post"
    return bool(form.css_first("textarea")) or (is_post and len(form.css(_TEXT_INPUT)) > 1)


def _remove_nodes(parent: LexborNode, selector: str) -> None:
    # Innermost first, so that no node is touched after its parent is gone.
    for node in reversed(parent.css(f":is({selector})")):
        if node.mem_id != parent.mem_id:
            node.decompose()


def _get_attribute(parent: LexborNode, selector: str, name: str) -> str:
    node = parent.css_first(selector)
    return node.attrs.sget(name).strip() if node else ""


def _get_meta(root: LexborNode, name: str) -> str:
    return _get_attribute(root, f'meta[name="{name}" i], meta[property="{name}" i]', "content")


def _get_headings(parent: LexborNode, tag: str) -> list[str]:
    """Return the first two `tag` headings, skipping a site name that links to the home page."""
    nodes = parent.css(f'{tag}:not(:has(a[href="/"]), a[href="/"] *)')[:2]
    return [text for node in nodes if (text := normalize_text(node.text(), 300))]


def _get_links(parent: LexborNode, selector: str) -> list[str]:
    nodes = parent.css(f":is({selector}):not([rel~=nofollow i])")[:MAX_LINKS]
    return list(dict.fromkeys(node.attrs.sget("href").strip() for node in nodes))
