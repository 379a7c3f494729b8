"""CSV output, escaped so that a spreadsheet evaluates no cell as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from numbers import Number
from urllib.parse import quote

_FORMULA_START = r"""(?=[\s"\ufeff]{0,100}[-=+@－＝＋＠]|\s{100})"""
_is_plain_text = re.compile(r"[/\w][^;\t\r\n]*").fullmatch
_FORMULA = re.compile(rf"[\t\n]|{_FORMULA_START}")
# Where the list separator is a semicolon or a tab, a new cell starts inside ours, quoted or not.
_INNER_FORMULA = re.compile(rf"[;\t\n]{_FORMULA_START}")


def _escape_formulas(text: str) -> str:
    # The patterns above treat only \n as a line break.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.startswith("/"):
        # Percent-encoding leaves it the same URL.
        return _INNER_FORMULA.sub(lambda match: quote(match[0]), text)
    text = _INNER_FORMULA.sub(r"\g<0>'", text)
    return f"'{text}" if _FORMULA.match(text) else text


def _format_cell(value: object) -> object:
    """Return numbers unchanged, and other values as escaped text."""
    if type(value) is str:
        return value if _is_plain_text(value) else _escape_formulas(value)
    return value if value is None or isinstance(value, (int, float, Number)) else _escape_formulas(str(value))


def iter_csv_chunks(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """The table as pieces of CSV text, for a streaming response or standard output."""
    for batch in batched(chain([header], rows), 2000):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in batch)
        yield text.getvalue()
