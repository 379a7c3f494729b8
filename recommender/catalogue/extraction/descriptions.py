"""Finds the paragraphs that may describe a page on a card."""

import re
from collections.abc import Iterable

from recommender.catalogue.extraction.layout import Block
from recommender.catalogue.extraction.titles import normalize_text

MAX_DESCRIPTION_LENGTH = 300
# In UTF-8 bytes, which is fairer than characters to scripts that write a word in one or two.
MIN_PARAGRAPH_SIZE, LONG_PARAGRAPH_SIZE = 40, 150

_PARAGRAPH_TAGS = frozenset(["p", "div", "section", "article", "main", "blockquote", "dd", "li", "td"])
_METADATA_CLASS = re.compile(
    r"availability|byline|caption|cookie|\b(alert|author|credit|date|meta|price|stock|tags)(?![a-z]|[-_]\d)",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"[.!?…。！？।؟][\"'”’»)]?$")


def truncate_description(text: str) -> str:
    """Normalize `text`, and cut it at a word if it is longer than MAX_DESCRIPTION_LENGTH."""
    text = normalize_text(text, MAX_DESCRIPTION_LENGTH + 2)
    if len(text) <= MAX_DESCRIPTION_LENGTH:
        return text
    text = text[:MAX_DESCRIPTION_LENGTH]
    words = text.rpartition(" ")[0]
    # Some scripts have no spaces between words.
    return (words if 2 * len(words) > len(text) else text[:-1]).rstrip(",;:.") + "…"


def find_paragraphs(blocks: Iterable[Block], max_count: int) -> list[str]:
    """Return the first real paragraphs, followed by short sentences and long fragments if there are few."""
    paragraphs: list[str] = []
    fragments: list[str] = []
    for block in blocks:
        if not block.text or block.tag not in _PARAGRAPH_TAGS or _is_metadata(block):
            continue
        size = len(block.text[:LONG_PARAGRAPH_SIZE].encode(errors="replace"))
        is_sentence, is_long = bool(_SENTENCE_END.search(block.text[-2:])), size >= MIN_PARAGRAPH_SIZE
        if size >= LONG_PARAGRAPH_SIZE or (is_sentence and is_long and block.tag != "li"):
            paragraphs.append(block.text)
            if len(paragraphs) == max_count:
                break
        elif is_sentence or is_long:
            fragments.append(block.text)
    return (paragraphs + fragments)[:max_count]


def _is_metadata(block: Block) -> bool:
    """Return whether the block is a byline, a caption or a notice, or is directly inside a short one."""
    if block.total_length < LONG_PARAGRAPH_SIZE and block.node.css_first("time, a[rel~=author i]"):
        return True
    parent = block.parent
    blocks = [block, parent] if parent and parent.parent and parent.total_length < 300 else [block]
    return any(
        each.tag in ("figcaption", "footer", "form") or _METADATA_CLASS.search(each.node.attrs.sget("class"))
        for each in blocks
    )
