"""Removal of what Docker, Kubernetes, syslog, grep and others put around a log's lines."""

import re
from collections.abc import Callable
from functools import partial

from recommender.importing.json_lines import parse_json_object

type Unwrap = Callable[[str], str]

_ISO_TIME = r"\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]++)?"
_SYSLOG_TIME = rf"(?:[A-Z][a-z]{{2}} [ \d]?\d [\d:.]++|{_ISO_TIME})"
_CRI_PREFIX = rf"{_ISO_TIME} std(?:out|err) "
_CRI_FRAGMENTS = re.compile(rf"^(?:{_CRI_PREFIX}P .*\n)++.*\n", re.MULTILINE)
_MESSAGE_KEYS = ("log", "MESSAGE", "textPayload", "message")
_PREFIXES = {
    # The lookahead excludes a virtual host's port.
    "grep's file name": r"(?=[\w./-]*(?:[./]|log))(?![\d.]++:)[\w./-]++:(?!\d++[ ,])(?:\d++:(?![\da-f]*+:))?"
    r"|\d++:(?=\d++\.)",
    "syslog": rf"(?:<\d++>)?{_SYSLOG_TIME} (?:\S++ )?[\w./@-]++(?:\[[^\]\n]*+\])?: "
    r"|(?:\d++ )?<\d++>1 (?:\S++ ){5}(?:-|(?:\[[^\]\n]*+\])++) ",
    "a container's name": r"[\w.@-]++ ++\| |\[pod/\S++ ",
    "a timestamp": rf"{_ISO_TIME} ",
}


def _compile_substitution(pattern: str, replacement: str = "") -> Unwrap:
    # Matching the newline lets `re` skip to each line's start, which ^ does not.
    substitute = partial(re.compile(rf"\n(?:{pattern})").sub, f"\n{replacement}")
    return lambda text: substitute(f"\n{text}")[1:]


_strip_cri_prefix = _compile_substitution(f"{_CRI_PREFIX}[FP] ")


def _unwrap_cri(text: str) -> str:
    if " P " in text:
        text = _CRI_FRAGMENTS.sub(_join_fragments, text)
    return _strip_cri_prefix(text)


def _join_fragments(match: re.Match[str]) -> str:
    """Join a line that the runtime split. Blank lines keep the line numbers."""
    return _strip_cri_prefix(match[0]).replace("\n", "") + "\n" * match[0].count("\n")


def _unwrap_json_line(line: str) -> str:
    entry = parse_json_object(line)
    for key in _MESSAGE_KEYS:
        if isinstance(message := entry.get(key), str):
            return message.rstrip("\r\n").replace("\n", " ")
    return line


# Each function keeps the number of lines, and leaves a line without its wrapper unchanged.
WRAPPERS: dict[str, Unwrap] = {
    "a JSON record": lambda text: "\n".join(map(_unwrap_json_line, text.split("\n"))),
    "Kubernetes' CRI prefix": _unwrap_cri,
    "Caddy's console format": _compile_substitution(
        r"(\d[\d/:. eTZ+-]*+)\t[^\t\n]*+\thttp\.log\.access[^{\n]*+\{", r'{"ts_utc":"\1",'
    ),
    **{name: _compile_substitution(pattern) for name, pattern in _PREFIXES.items()},
}


def find_wrapper(sample: str) -> str | None:
    """Return the name of the outermost wrapper. A server's start-up messages may lack it."""
    lines = sample.split("\n")
    counts = {
        name: sum(map(str.__ne__, lines, unwrap(sample).split("\n"))) for name, unwrap in WRAPPERS.items()
    }
    # Several wrappers start with a timestamp, so the specific ones come first.
    return next((name for name, count in counts.items() if 2 * count > max(counts.values())), None)
