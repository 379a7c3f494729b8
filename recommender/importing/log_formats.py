"""The parser of text logs, which compiles format strings into regular expressions, and its presets."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress

import numpy as np

from recommender.importing.fields import Batch, FieldMapper
from recommender.importing.format_strings import Variable, tokenize_format
from recommender.importing.page_views import Column
from recommender.importing.readers import Block
from recommender.importing.report import InvalidImportError

# Presets are nginx formats with three more variables. $_ is ignored, $preset_extra is any text that may hold
# a forwarded address, and $virtual_host is an optional host name with a space after it.
_REQUEST = '$virtual_host$remote_addr $preset_extra [$time_local] "$request" $status'
_PLAIN_REQUEST = '$remote_addr - - [$time_local] "$request" $status $body_bytes_sent'
_COMBINED = f'{_REQUEST} $preset_extra "$http_referer" "$http_user_agent"$preset_extra'
_COMMON = f"{_REQUEST} $preset_extra"
_LOAD_BALANCER = '$time_iso8601 $_ $remote_addr:$_ $_ $_ $_ $_ $status $_ $_ $_ "$request"'
_HEROKU = (
    'at=$_ method=$request_method path="$request_uri" host=$host request_id=$_ fwd="$http_x_forwarded_for" '
    "dyno=$_ connect=$_ service=$_ status=$status $_"
)
_PROXY_MANAGER = '$request_method $scheme $host "$request_uri" [Client $remote_addr] [Length $_] [Gzip $_]'
# A line may have any of its preset's formats.
PRESETS = {
    "traefik": (
        '$remote_addr - $remote_user [$time_local] "$request" $status $_ "$http_referer" "$http_user_agent" '
        '$request_count "$router" "$server_url" ${duration}ms',
    ),
    # The first two are faster special cases of the last two.
    "combined": (f'{_PLAIN_REQUEST} "$http_referer" "$http_user_agent"', _PLAIN_REQUEST, _COMBINED, _COMMON),
    "aws-load-balancer": (
        f'$type {_LOAD_BALANCER} "$http_user_agent"$_',
        f'{_LOAD_BALANCER} "$http_user_agent"$_',
        _LOAD_BALANCER,
    ),
    "uwsgi": (
        "[pid: $_|app: $_|req: $_] $remote_addr ($remote_user) {$_} [$time_local] $request_method "
        "$request_uri => generated $_ bytes in $_ ($protocol $status)$_",
    ),
    "heroku": (
        f"$time_iso8601 heroku[router]: {_HEROKU}",
        f"$_>1 $time_iso8601 $_ heroku router - {_HEROKU}",
    ),
    "nginx-proxy-manager": (
        f"[$time_local] $upstream_cache_status $upstream_status $status - {_PROXY_MANAGER} [Sent-to $_] "
        '"$http_user_agent" "$http_referer"',
        f'[$time_local] $status - {_PROXY_MANAGER} "$http_user_agent" "$http_referer"',
    ),
}
_REQUIRED_FIELDS = {
    "the client's address": {"address", "forwarded"},
    "the time": {"time", "date"},
    "the request or its path": {"request", "path"},
}
_VIRTUAL_HOST = r"(?:(?=[\d.]*+[a-zA-Z_-])[\w.-]++(?::\d++)?+ (?=[\d\[:]|[a-fA-F][\da-fA-F]{3}:))?+"
_SIZE_VARIABLE = "body_bytes_sent"
_MAX_VALUE_LENGTH = 20_000
_MAX_WORD_COUNT = 50
_MIN_LINE_LENGTH = 30


def check_log_fields(fields: Sequence[str], subject: str, fix: str = "") -> None:
    if missing := [label for label, names in _REQUIRED_FIELDS.items() if names.isdisjoint(fields)]:
        raise InvalidImportError(f"{subject} lacks {' and '.join(missing)}.{fix}")


class LogFormat:
    """One compiled format."""

    def __init__(self, tokens: Sequence[str | Variable], mapper: FieldMapper) -> None:
        self.tokens = list(_merge_adjacent_variables(tokens, mapper))
        self.names = [token.name if isinstance(token, Variable) else "" for token in self.tokens]
        self.indices = mapper.map_names(self.names)
        self._fields = {index: name for name, indices in self.indices.items() for index in indices}
        self._get_pattern = cache(self._compile_pattern)

    def parse_lines(self, text: str, line_numbers: Column) -> tuple[Batch, list[str], Column]:
        """Return the batch of matching lines, and the other lines with their numbers."""
        # split() returns every line's groups in one flat list, with no tuple or match object per line.
        stride = len(self._fields) + 2
        is_plausible = len(text) > _MIN_LINE_LENGTH * len(line_numbers)
        has_escapes = "\\" in text
        # `re` scans [^"] three times as fast as [^"\n], but a damaged line then runs into the next one.
        parts = self._get_pattern("", has_escapes).split(text) if is_plausible else []
        if len(parts) != stride * len(line_numbers) + 1:
            parts = self._get_pattern("\n", has_escapes).split(text)
        columns = {index: parts[group::stride] for group, index in enumerate(sorted(self._fields), 1)}
        other_lines = parts[stride - 1 :: stride]
        is_other = np.zeros(len(line_numbers), bool)
        if any(other_lines):
            is_other = np.fromiter(map(bool, other_lines), bool)
            selectors = (~is_other).tolist()
            columns = {index: list(compress(values, selectors)) for index, values in columns.items()}
        batch = Batch(line_numbers[~is_other])
        for field_name, indices in self.indices.items():
            if used := [index for index in indices if field_name == "agent" or any(columns[index])]:
                batch.add_field(field_name, (self.names[i] for i in used), [columns[i] for i in used])
        return batch, list(filter(None, other_lines)), line_numbers[is_other]

    def _compile_pattern(self, excluded: str, has_escapes: bool) -> re.Pattern[str]:
        pieces = []
        for index, token in enumerate(self.tokens):
            if isinstance(token, str):
                pieces.append(re.escape(token))
            else:
                value = self._build_value_pattern(index, token, excluded, has_escapes)
                pieces.append(f"({value})" if index in self._fields else value)
        return re.compile(f"{''.join(pieces)}\n|(.*\n)")

    def _build_value_pattern(self, index: int, variable: Variable, excluded: str, has_escapes: bool) -> str:
        """A value ends at the first character of the next literal, unless its field may contain that."""
        if variable.name == "virtual_host":
            return _VIRTUAL_HOST
        field_name = self._fields.get(index)
        following = self.tokens[index + 1] if index + 1 < len(self.tokens) else "\n"
        # Only a path can follow another variable directly.
        literal = following if isinstance(following, str) else "/"
        if literal == "\n":
            if variable.name == "preset_extra":
                # An odd number of quotes is a truncated line. Adjacent quoted values make a combined log.
                guard = "" if "agent" in self.indices else '(?! ")'
                return rf'[^"\n]*+(?:"[^"\n]*+"{guard}[^"\n]*+)*+'
            # After an unquoted user agent, only the number of words can locate the last value.
            follows_agent = index > self.indices.get("agent", [index])[0] and self.tokens[index - 1] == " "
            if not (follows_agent or variable.name == _SIZE_VARIABLE):
                return r".*+"
            literal, excluded = " ", "\n"
        delimiter = re.escape(literal[0])
        word = f"[^{delimiter}{excluded}]{{0,{_MAX_VALUE_LENGTH}}}+"
        more_words = f"(?:{delimiter}[^{delimiter}\n]*+){{0,{_MAX_WORD_COUNT}}}?"
        if delimiter == '"':
            # Apache, gunicorn and JSON escape a quote with a backslash.
            return rf'{word}(?:(?<=\\)"[^"\n]*+)*' if has_escapes else word
        if literal[0] == " " and variable.space_count:
            return f"(?:{word} ++){{{variable.space_count}}}{word}"
        if literal[0] == " " and (field_name in ("address", "forwarded") or "upstream" in variable.name):
            return f"{word}(?:(?:(?<=,) | : ){word})*+"
        if field_name in ("agent", "content_type", "forwarded", "extra") or literal[0] in ":-.":
            return word + more_words
        if field_name is None and len(literal) > 1 and variable.name != _SIZE_VARIABLE:
            return f"(?>{word}{more_words}(?={re.escape(literal)}))"
        return word


def _merge_adjacent_variables(
    tokens: Sequence[str | Variable], mapper: FieldMapper
) -> Iterator[str | Variable]:
    """Read `$uri$is_args$args` as one path. No delimiter separates such variables."""
    previous: str | Variable = ""
    for token in tokens:
        if isinstance(token, Variable) and isinstance(previous, Variable) and previous.name != "virtual_host":
            is_path = (mapper.find_field(token.name) or ("", 0))[0] == "path"
            if not is_path:
                continue
        yield (previous := token)


def compile_formats(format_strings: Sequence[str], mapper: FieldMapper) -> list[LogFormat]:
    return [LogFormat(tokenize_format(text), mapper) for text in format_strings]


def parse_block(formats: list[LogFormat], block: Block) -> tuple[list[Batch], list[tuple[int, str]]]:
    """Return the batches of `formats`, and the (number, text) of each line that none matches."""
    text, line_numbers = block.text, np.arange(block.line_count) + block.first_line_number
    batches, other_lines = [], block.split_lines() if not formats else []
    match_counts = dict.fromkeys(formats, 0)
    for log_format in formats:
        batch, other_lines, line_numbers = log_format.parse_lines(text, line_numbers)
        match_counts[log_format] = len(batch)
        batches += [batch] if len(batch) else []
        if not (text := "".join(other_lines)):
            break
    # Try the file's usual format first. The first block is also parsed for detection, with its wrappers on.
    if block.first_line_number > 1:
        formats.sort(key=match_counts.__getitem__, reverse=True)
    return batches, list(zip(line_numbers.tolist(), other_lines, strict=True))
