"""A table definition, rendered as paginated HTML or as CSV."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from django.db.models import QuerySet
from django.utils.formats import date_format
from django.utils.timezone import is_aware, localtime

from recommender.dashboard import formatting
from recommender.dashboard.context import DashboardContext, PageLabel

type Row = Sequence[Any]
type NumberKind = Literal["count", "decimal", "score", "seconds", "share", "bar"]
type ColumnKind = Literal["page", "pages", "trail", "link", "text", "note", "day", "time"] | NumberKind

_NUMBER_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "count": formatting.format_count,
    "decimal": formatting.format_decimal,
    "score": formatting.format_score,
    "seconds": formatting.format_seconds,
    "share": formatting.format_percent,
    "bar": formatting.format_percent,
}
# The kinds of column that hold pages, with the separator between their titles in CSV.
_PAGE_SEPARATORS = {"page": "", "pages": " · ", "trail": " › "}


class Column(NamedTuple):
    label: str
    # A "page" cell holds an id or a PageLabel; "pages" and "trail" ids; "link" a PageLabel.
    kind: ColumnKind = "text"
    # Hidden on narrow screens.
    is_minor: bool = False

    @property
    def classes(self) -> str:
        return " ".join(["rec-number"] * (self.kind in _NUMBER_FORMATTERS) + ["rec-minor"] * self.is_minor)


class Cell(NamedTuple):
    column: Column
    text: str = ""
    labels: Sequence[PageLabel] = ()
    width: str = ""


@dataclass
class Table:
    key: str
    title: str
    columns: Sequence[Column]
    rows: Sequence[Any] | QuerySet[Any, Any]
    empty_text: str = ""
    help_text: str = ""
    page_size: int = 10
    # Converts only the displayed rows to cell values, as that can be expensive.
    build_rows: Callable[[list[Any]], Iterable[Row]] = list

    def build_page(self, dashboard: DashboardContext) -> dict[str, Any]:
        """Return the template variables for the rows that the request's offset selects."""
        start, page_rows = slice_rows(self.rows, dashboard.get_integer(self.key), self.page_size)
        rows = list(self.build_rows(page_rows[: self.page_size]))
        labels = self._get_labels(dashboard, rows)
        max_values = [
            max((row[index] or 0 for row in rows), default=0) if column.kind == "bar" else 0
            for index, column in enumerate(self.columns)
        ]
        has_next = len(page_rows) > self.page_size
        return {
            "table": self,
            "rows": [list(map(partial(_build_cell, labels), self.columns, row, max_values)) for row in rows],
            "first": formatting.format_count(start + 1),
            "last": formatting.format_count(start + len(rows)),
            "previous": start and dashboard.get_current_url(**{self.key: max(0, start - self.page_size)}),
            "next": has_next and dashboard.get_current_url(**{self.key: start + self.page_size}),
            "csv": dashboard.get_current_url(csv=self.key),
        }

    def iter_csv_rows(self, dashboard: DashboardContext) -> Iterator[list[Any]]:
        """Yield the header and every row, with a URL column after each page column and unrounded numbers."""
        yield [
            column.label + suffix
            for column in self.columns
            for suffix in (("", " (URL)") if column.kind in _PAGE_SEPARATORS else ("",))
        ]
        rows = list(self.build_rows(list(self.rows)))
        labels = self._get_labels(dashboard, rows)
        for row in rows:
            cells: list[Any] = []
            for column, value in zip(self.columns, row, strict=True):
                if column.kind in _PAGE_SEPARATORS:
                    pages = _resolve_labels(labels, column, value)
                    cells.append(_PAGE_SEPARATORS[column.kind].join(page.title for page in pages))
                    cells.append(" ".join(page.path or "?" * (len(pages) > 1) for page in pages))
                elif column.kind == "link":
                    cells.append(value.title)
                else:
                    cells.append(formatting.get_date(value).isoformat() if column.kind == "day" else value)
            yield cells

    def _get_labels(self, dashboard: DashboardContext, rows: Sequence[Row]) -> dict[int, PageLabel]:
        pages = {
            page
            for index, column in enumerate(self.columns)
            if column.kind in _PAGE_SEPARATORS
            for row in rows
            for page in ([row[index]] if column.kind == "page" else row[index])
        }
        return dashboard.get_labels([page for page in pages if isinstance(page, int)])


def slice_rows(rows: Sequence[Any] | QuerySet[Any, Any], start: int, size: int) -> tuple[int, list[Any]]:
    """Return the offset and `size` + 1 rows from `start`, or from 0 if `start` is past the end."""
    page_rows = list(rows[start : start + size + 1])
    return (start, page_rows) if page_rows or not start else slice_rows(rows, 0, size)


def _resolve_labels(labels: dict[int, PageLabel], column: Column, value: Any) -> list[PageLabel]:
    if isinstance(value, PageLabel):
        return [value]
    return [labels[value]] if column.kind == "page" else [labels[page_id] for page_id in value]


def _build_cell(labels: dict[int, PageLabel], column: Column, value: Any, max_value: float) -> Cell:
    if value is None:
        return Cell(column, formatting.EMPTY_VALUE)
    if column.kind in _PAGE_SEPARATORS or column.kind == "link":
        return Cell(column, labels=_resolve_labels(labels, column, value))
    if column.kind == "time":
        return Cell(column, date_format(localtime(value) if is_aware(value) else value, "DATETIME_FORMAT"))
    if column.kind == "day":
        return Cell(column, date_format(formatting.get_date(value)))
    width = f"{value / (max_value or 1):.1%}" if column.kind == "bar" else ""
    return Cell(column, _NUMBER_FORMATTERS.get(column.kind, str)(value), width=width)
