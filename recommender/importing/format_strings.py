"""Translation of nginx, Apache, gunicorn and uWSGI format strings into literals and variables."""

import re
from typing import NamedTuple

_DIRECTIVE = re.compile(
    r"""\s*(?:log_format\s+\S+(?:\s+escape=\w+)?|LogFormat|CustomLog\s+\S+
        |(?:--)?(?:access[-_])?log[-_]?format\s*[=:]?)\s*""",
    re.VERBOSE | re.IGNORECASE,
)
_SINGLE_QUOTED, _DOUBLE_QUOTED = r"'(?:[^'\\]|\\.)*'", r'"(?:[^"\\]|\\.)*"'
_STRING_OR_COMMENT = re.compile(rf"({_SINGLE_QUOTED}|{_DOUBLE_QUOTED})|#.*")
_ONLY_STRINGS = re.compile(rf"(?:{_SINGLE_QUOTED}\s*)+;?|{_DOUBLE_QUOTED}(?:\s+\w+|;)?")
_TOKEN = re.compile(
    r"""\$\{(?P<braced>\w+)\}|\$(?P<nginx>\w+)
    |(?P<strftime>%\{[^}]*\}t(?:[-.,:/\ T]?%\{[^}]*\}t)*)
    |%\((?P<gunicorn>\w|\{[^}]*\}\w)\)[sd]
    |%\((?P<uwsgi>[\w.]+)\)
    |%!?[\d,]*[<>]?(?P<apache>(?:\{[^}]*\})?\^?[a-zA-Z])
    |(?P<percent>%%)""",
    re.VERBOSE,
)
# The nginx variables that the other servers' directives correspond to.
_COMMON_DIRECTIVES = {
    "h": "remote_addr",
    "r": "request",
    "s": "status",
    "m": "request_method",
    "U": "uri",
    "q": "args",
    "u": "remote_user",
}
_DIRECTIVES = {
    "apache": _COMMON_DIRECTIVES | {"a": "client_ip", "v": "server_name", "V": "host"},
    "gunicorn": _COMMON_DIRECTIVES | {"f": "http_referer", "a": "http_user_agent"},
    "uwsgi": {"addr": "remote_addr", "uagent": "http_user_agent", "user": "remote_user"}
    | {"ltime": "time_local", "epoch": "msec", "tmsecs": "msec", "ftime": "time_local"},
}
_HEADER_PREFIXES = {"i": "http_", "o": "sent_http_", "e": ""}
# The spaces inside a value, which do not end it.
_SPACE_COUNTS = {"time_local": 1, "request": 2}


class Variable(NamedTuple):
    name: str
    space_count: int = 0


def tokenize_format(text: str) -> list[str | Variable]:
    """Split a format, or a whole configuration directive, into literals and nginx variables."""
    text = _unquote_directive(text)
    tokens: list[str | Variable] = []
    position = 0
    for match in _TOKEN.finditer(text):
        tokens += [text[position : match.start()], *_translate_token(match)]
        position = match.end()
    merged: list[str | Variable] = []
    for token in filter(None, [*tokens, text[position:]]):
        if merged and isinstance(token, str) and isinstance(merged[-1], str):
            merged[-1] += token
        else:
            merged.append(token)
    return merged


def _unquote_directive(text: str) -> str:
    directive = _DIRECTIVE.match(text)
    text = text[directive.end() if directive else 0 :].strip(" \r\n").replace("\\\n", "")
    if (directive and text.startswith(("'", '"', "(", "#"))) or _ONLY_STRINGS.fullmatch(text):
        text = "".join(string[1:-1] for string in _STRING_OR_COMMENT.findall(text))
    text = re.sub(r"""\\(["'\\tn])""", lambda match: {"t": "\t", "n": "\n"}.get(match[1], match[1]), text)
    return text.rstrip("\n")


def _translate_token(match: re.Match[str]) -> list[str | Variable]:
    syntax = match.lastgroup or ""
    name = match[syntax]
    if syntax == "percent":
        return ["%"]
    if syntax == "strftime":
        # A fraction of a second on its own is not the request's time.
        is_time = re.search(r"%[YyFDcs]|[{:][mu]?sec\}", name)
        return [Variable("time_local" if is_time else "_", name.count(" "))]
    if syntax in ("apache", "gunicorn"):
        if name == "t":
            return ["[", Variable("time_local", 1), "]"]
        if name.startswith("{") and name[-1] in _HEADER_PREFIXES:
            name = _HEADER_PREFIXES[name[-1]] + name[1:-2].lower().replace("-", "_")
        else:
            name = _DIRECTIVES[syntax].get(name.rpartition("}")[2], "_")
    elif syntax == "uwsgi":
        if name == "ctime":
            return [Variable("time_local", 4)]
        name = _DIRECTIVES[syntax].get(name, name.removeprefix("var.").lower())
    # nginx's $hostname is the machine's name, not the site's.
    return [Variable("_" if name == "hostname" else name, _SPACE_COUNTS.get(name, 0))]
