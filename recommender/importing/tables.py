"""CSV files, as people save them and as analytics products export them."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice, repeat
from operator import itemgetter

import numpy as np

from recommender.importing.fields import GROUPING_FIELDS, NULL_VALUES, Batch, FieldMapper, normalize_name
from recommender.importing.page_views import Column
from recommender.importing.readers import Block
from recommender.importing.report import ImportReport, InvalidImportError, SkipReason
from recommender.importing.timestamps import is_date_and_time, is_time_of_day

MAX_HEADER_LINE = 50
_BATCH_CELL_COUNT = 20_000
_TRAILING_SPACES = re.compile(r"(?<! ) ++$", re.MULTILINE)
# Matomo's visits log has a group of columns per action: "url (actionDetails 0)", or "actionDetails_0_url".
_ACTION_COLUMN = re.compile(r"(.*)actiondetails(\d{1,5})(.*)")
# Snowplow's enriched events have no header, but fixed positions.
_SNOWPLOW_WIDTH = 131
_SNOWPLOW_COLUMNS = {5: "event", 29: "page_url", 123: "domain_sessionid", 124: "derived_tstamp"}
_METRICS = {"visits", "visitors", "pageviews", "views", "sessions", "users", "activeusers", "totalusers"}
_METRICS |= {"uniquepageviews", "screenpageviews", "uniquevisitors", "hits", "nbhits", "clicks", "count"}
_UNIX_TIME = re.compile(r"1\d{9}(\d{3}){0,3}(\.\d+)?")


@dataclass
class Header:
    line_number: int
    separator: str
    cells: list[str]
    # The column indices of each field: one mapping, or one for each of Matomo's actions.
    layouts: list[dict[str, list[int]]]

    @property
    def fields(self) -> set[str]:
        return set(self.layouts[0])

    @property
    def is_usable(self) -> bool:
        return bool(self.fields & {"path", "request"} and self.fields & GROUPING_FIELDS)

    @property
    def has_totals(self) -> bool:
        return "visit" not in self.fields and not _METRICS.isdisjoint(map(normalize_name, self.cells))


def find_header(lines: Sequence[str], mapper: FieldMapper) -> Header | None:
    """Return the first usable header among `lines`, or else the row that most resembles a header."""
    candidates = []
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        for separator in filter(line.__contains__, ",;\t|"):
            try:
                cells = next(csv.reader([line.rstrip(" ")], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            if separator == "\t" and len(cells) == _SNOWPLOW_WIDTH and is_date_and_time(cells[3]):
                line_number, cells = 0, [_SNOWPLOW_COLUMNS.get(index, "") for index in range(len(cells))]
            header = Header(line_number, separator, cells, _map_columns(cells, mapper))
            if header.is_usable:
                return header
            candidates.append(header)
    return max(
        candidates, key=lambda item: (item.has_totals, len(item.fields), len(item.cells)), default=None
    )


def _map_columns(cells: list[str], mapper: FieldMapper) -> list[dict[str, list[int]]]:
    shared_names, actions = list(cells), defaultdict[int, dict[int, str]](dict)
    for index, cell in enumerate(cells):
        if match := _ACTION_COLUMN.fullmatch(normalize_name(cell[:100])):
            shared_names[index] = ""
            actions[int(match[2])][index] = f"action {match[1]}{match[3]}"
    shared = mapper.map_names(shared_names)
    layouts = []
    for _, names in sorted(actions.items()):
        indices, own = list(names), mapper.map_names(list(names.values()))
        layouts.append(shared | {field: [indices[found[0]]] for field, found in own.items()})
    return [layout for layout in layouts if "path" in layout] or [shared]


class TableParser:
    def __init__(self, header: Header, report: ImportReport) -> None:
        self.header, self.report = header, report

    def iter_batches(self, blocks: Iterable[Block]) -> Iterator[Batch]:
        for number, (rows, line_numbers) in enumerate(self._iter_rows(blocks)):
            if number == 0 and "time" not in self.header.fields:
                self._infer_time_column(rows[:100])
            for layout in self.header.layouts:
                batch = Batch(line_numbers)
                for field_name, indices in layout.items():
                    columns = [list(map(str.strip, map(itemgetter(index), rows))) for index in indices]
                    batch.add_field(field_name, (self.header.cells[index] for index in indices), columns)
                if layout is not self.header.layouts[0]:
                    # Most visits have fewer actions than the header.
                    cells = zip(
                        batch.columns["path"], batch.columns.get("event", batch.columns["path"]), strict=True
                    )
                    batch = batch.select_rows(np.fromiter(map(any, cells), bool, len(batch)))
                if len(batch):
                    yield batch

    def _iter_rows(self, blocks: Iterable[Block]) -> Iterator[tuple[list[list[str]], Column]]:
        """Yield batches of rows that are as wide as the header, with their line numbers."""
        header, width = self.header, len(self.header.cells)
        lines = islice(chain.from_iterable(map(_split_lines, blocks)), header.line_number, None)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
        self.report.skipped[SkipReason.BLANK] += header.line_number
        key_index = (header.layouts[0].get("path") or header.layouts[0]["request"])[0]
        line_number = header.line_number + 1
        while True:
            rows: list[list[str]] = []
            try:
                rows.extend(islice(reader, max(100, _BATCH_CELL_COUNT // width)))
            except csv.Error as error:
                raise InvalidImportError(
                    f"line {line_number + sum(map(_count_lines, rows))} has a quotation mark out of place "
                    f"({error})."
                ) from None
            if not rows:
                return
            next_line_number = header.line_number + reader.line_num + 1
            line_numbers = np.arange(line_number, next_line_number)
            if len(line_numbers) != len(rows):
                line_numbers = line_number + np.cumsum([0, *map(_count_lines, rows[:-1])])
            line_number = next_line_number
            keys = map(itemgetter(key_index), rows)
            if set(map(len, rows)) != {width} or not {"", header.cells[key_index]}.isdisjoint(keys):
                mask = list(map(self._pad_row, rows, line_numbers.tolist(), repeat(key_index)))
                rows, line_numbers = list(compress(rows, mask)), line_numbers[mask]
            if rows:
                yield rows, line_numbers

    def _pad_row(self, row: list[str], line_number: int, key_index: int) -> bool:
        """Extend `row` to the header's width. Return False, and report it, if it holds no record."""
        width = len(self.header.cells)
        is_comment = bool(row) and row[0].startswith(("#", "```")) and not "".join(row[1:]).strip()
        is_header = list(map(str.strip, row)) == list(map(str.strip, self.header.cells))
        if is_header or is_comment or not "".join(row).strip():
            self.report.skipped[SkipReason.BLANK] += 1
        elif "".join(row[width:]).strip():
            self.report.add_unreadable_lines(line_number, "it has more cells than the header; quote its URL")
        elif len(row) <= key_index:
            self.report.add_unreadable_lines(line_number, "it has fewer cells than the header")
        else:
            row += [""] * (width - len(row))
            return True
        return False

    def _infer_time_column(self, rows: list[list[str]]) -> None:
        """Find the times by their values, where no heading has a known name."""
        layout, cells = self.header.layouts[0], self.header.cells
        values = {
            index: [text for row in rows if (text := row[index].strip()) not in NULL_VALUES]
            for index in range(len(cells))
        }
        if "date" in layout and any(map(is_date_and_time, values[layout["date"][0]])):
            return
        mapped = set(chain.from_iterable(layout.values()))
        candidates = [
            index
            for index, texts in values.items()
            if index not in mapped and texts and all(_is_timestamp(text, "date" in layout) for text in texts)
        ]
        if len(candidates) > 1:
            names = ", ".join(repr(cells[index]) for index in candidates)
            raise InvalidImportError(
                f"the columns {names} all hold times. Choose one with --column time=NAME."
            )
        if candidates:
            layout["time"] = candidates
            self.report.notes.append(
                f"{self.report.filename}: times were read from the column {cells[candidates[0]]!r}; "
                "--column time=NAME changes that."
            )


def _split_lines(block: Block) -> Iterable[str]:
    """Only a quoted cell needs the line ends, and must not be followed by spaces."""
    if '"' not in block.text:
        return block.split_lines()
    return io.StringIO(_TRAILING_SPACES.sub("", block.text) if " \n" in block.text else block.text)


def _count_lines(row: list[str]) -> int:
    return 1 + "".join(row).count("\n")


def _is_timestamp(text: str, has_date_column: bool) -> bool:
    if is_time_of_day(text):
        return has_date_column
    return bool(_UNIX_TIME.fullmatch(text)) or is_date_and_time(text)
