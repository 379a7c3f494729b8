"""Splits a page's main content into its own text and its listings of other pages."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from urllib.parse import urlsplit

from selectolax.lexbor import LexborNode

MAX_NODES = 20_000
MAX_TEASER_LENGTH = 800
"""The maximum characters in a teaser that is recognized by repetition, not by a linked heading."""
LINKED_IMAGE_LENGTH = 50
"""The characters that a linked image counts for, since a grid of pictures has little text."""

_HEADINGS = frozenset(["h1", "h2", "h3", "h4", "h5", "h6"])
_INLINE_TAGS = frozenset(
    "-comment a abbr b bdi big br cite code del dfn em font i img ins kbd mark picture q s samp "  # noqa: SIM905
    "small source span strong sub sup time tt u var wbr".split()
)
_IMAGE_URL = re.compile(r"\.(avif|gif|jpe?g|png|svg|webp)(\?|$)", re.IGNORECASE)


@dataclass(slots=True, eq=False)
class Block:
    """A block element, with the text that is not inside a nested block."""

    node: LexborNode
    tag: str
    parent: Block | None
    text: str = ""
    # The characters of `text` inside links to other pages, and those links' URLs.
    link_length: int = 0
    links: list[str] = field(default_factory=list)
    # The number of images inside such links, and the other images.
    linked_image_count: int = 0
    images: list[LexborNode] = field(default_factory=list)
    # The characters in this block and its descendants.
    total_length: int = 0

    @property
    def is_mostly_links(self) -> bool:
        return bool(self.links) and 2 * self.link_length >= len(self.text)

    def iter_ancestors(self, stop: set[Block]) -> Iterator[Block]:
        """Yield this block and its ancestors, up to but excluding the first one in `stop`."""
        block: Block | None = self
        while block and block not in stop:
            yield block
            block = block.parent


@dataclass(frozen=True)
class Layout:
    # The elements around the title, which tell one template from another.
    title_selector: str
    # The characters outside listings, without the title.
    own_length: int
    # For each listed URL, the characters in its teaser, or its share of a block that is mostly links.
    listed_links: dict[str, float]


def analyze_layout(main: LexborNode, url: str) -> tuple[Layout, list[Block]]:
    """Return the layout of `main`, the main content of the page at `url`, and its blocks outside listings."""
    blocks = _split_blocks(main, url)
    headings = (block for block in blocks if block.tag in _HEADINGS and block.text and not block.links)
    title = min(headings, key=lambda block: block.tag, default=None)
    # A teaser never contains the page's title.
    outer_blocks = {blocks[0], *(title.iter_ancestors(set()) if title else ())}
    link_blocks = [block for block in blocks if block.is_mostly_links]
    teasers = _find_repeated_teasers(link_blocks, outer_blocks)
    teasers |= _find_headed_teasers(blocks, link_blocks, outer_blocks)
    own_blocks, listed_links = [], defaultdict[str, float](float)
    for block in blocks:
        if block.parent in teasers:
            teasers.setdefault(block, teasers[block.parent])
        urls = [teasers[block]] if block in teasers else block.links if block.is_mostly_links else []
        for each in urls:
            listed_links[each] += (len(block.text) + block.linked_image_count * LINKED_IMAGE_LENGTH) / len(
                urls
            )
        if block not in teasers and not (urls and block.text):
            own_blocks.append(block)
    layout = Layout(
        title_selector=" ".join(block.tag for block in blocks if block in outer_blocks),
        own_length=sum(len(block.text) for block in own_blocks if block is not title),
        listed_links=listed_links,
    )
    return layout, own_blocks


def _split_blocks(main: LexborNode, url: str) -> list[Block]:
    own_urls = url, urlsplit(url).path
    blocks = [Block(main, "main", None)]
    # For each element: its nearest block, and the URL of the link that contains it.
    contexts = {main.mem_id: (blocks[0], "")}
    for node in islice(main.traverse(include_text=True, skip_empty=False), 1, MAX_NODES):
        parent = node.parent
        assert parent is not None
        block, link = contexts[parent.mem_id]
        tag = node.tag or ""
        if tag == "-text":
            text = node.text_content or ""
            block.text += text
            if link and (length := len(" ".join(text.split()))):
                block.link_length += length
                block.links.append(link)
            continue
        if tag == "a":
            link = node.attrs.sget("href").strip().partition("#")[0]
            # A title may link to its own page, and a picture to a larger copy.
            if (link in own_urls and block.tag in _HEADINGS) or _IMAGE_URL.search(link):
                link = ""
        elif tag == "br":
            block.text += " "
        elif tag == "img" and link and link not in own_urls:
            block.linked_image_count += 1
            block.links.append(link)
        elif tag == "img":
            block.images.append(node)
        elif tag not in _INLINE_TAGS:
            block.text += " "
            blocks.append(block := Block(node, tag, block))
        contexts[node.mem_id] = block, link
    for block in reversed(blocks):
        block.text = " ".join(block.text.split())
        block.total_length += len(block.text)
        if block.parent:
            block.parent.total_length += block.total_length
    return blocks


def _find_headed_teasers(
    blocks: list[Block], link_blocks: list[Block], outer_blocks: set[Block]
) -> dict[Block, str]:
    """Map the container of each heading that is a link, such as a post's `article`, to that link."""
    headings = [block for block in link_blocks if block.tag in _HEADINGS and block.text]
    heading_counts = Counter(block for heading in headings for block in heading.iter_ancestors(outer_blocks))
    stop = outer_blocks | {block for block, count in heading_counts.items() if count > 1}
    teasers = {[heading, *heading.iter_ancestors(stop)][-1]: heading.links[0] for heading in headings}
    if not headings:
        return teasers
    # Without containers, a teaser is a heading and its siblings up to the next heading.
    sibling_counts = Counter(heading.parent for heading in headings if heading in teasers)
    current_links: dict[Block | None, str] = {}
    for block in blocks:
        if sibling_counts[block.parent] > 1:
            if block.tag in _HEADINGS:
                current_links[block.parent] = teasers.get(block, "")
            elif block not in outer_blocks and (link := current_links.get(block.parent)):
                teasers[block] = link
    return teasers


def _find_repeated_teasers(link_blocks: list[Block], outer_blocks: set[Block]) -> dict[Block, str]:
    """Map each short block with a standalone link to that link, if a sibling of its kind has one too."""
    links: dict[Block, str] = {}
    for link_block in link_blocks:
        for block in link_block.iter_ancestors(outer_blocks):
            if block.total_length > MAX_TEASER_LENGTH or block in links:
                break
            links[block] = link_block.links[0]
    kinds = {block: (block.parent, block.tag, *block.node.attrs.sget("class").split()[:1]) for block in links}
    kind_counts = Counter(kinds.values())
    return {block: link for block, link in links.items() if kind_counts[kinds[block]] > 1}
