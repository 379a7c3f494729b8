"""Detects HTML that is too deeply nested to parse quickly. No timeout can interrupt the parser."""

import re
from collections import Counter

MAX_TOTAL_DEPTH = 8_000_000
"""The limit on the sum of all elements' depths, to which the parser's time is proportional."""

_TAG = re.compile(r"<(/?)([a-z][^\s/<>]*)[^<>]*")
_VOID_TAGS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
_IMPLICITLY_CLOSED_TAGS = {"a", "dd", "dt", "li", "option", "p", "td", "th", "tr"}


def is_too_deeply_nested(html: str) -> bool:
    if html.count("<") ** 2 < 2 * MAX_TOTAL_DEPTH:
        return False
    stack, open_counts, total_depth = list[str](), Counter[str](), 0
    for match in _TAG.finditer(html.lower()):
        is_end_tag, name = match.groups()
        if open_counts[name] and (is_end_tag or _is_implied_end_tag(name, stack)):
            while (closed := stack.pop()) != name:
                open_counts[closed] -= 1
            open_counts[name] -= 1
        total_depth += 0 if is_end_tag else len(stack)
        if total_depth > MAX_TOTAL_DEPTH:
            return True
        # A trailing slash closes an element only in SVG and MathML.
        is_empty = name in _VOID_TAGS or (match[0][-1] == "/" and (open_counts["svg"] or open_counts["math"]))
        if not (is_end_tag or is_empty):
            stack.append(name)
            open_counts[name] += 1
    return False


def _is_implied_end_tag(name: str, stack: list[str]) -> bool:
    """Return whether the start tag `name` ends an open element of that name, as in `<li><p>a<li>`."""
    if name in _IMPLICITLY_CLOSED_TAGS:
        for open_name in stack[:-9:-1]:
            if open_name == name or open_name in ("ul", "ol", "dl", "table"):
                return open_name == name
    return False
