"""Selection of the parser for a file, from its first lines and the options."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

from recommender.capture.clients import AddressType, find_addresses
from recommender.importing.fields import GROUPING_FIELDS, Batch, FieldMapper
from recommender.importing.format_strings import Variable
from recommender.importing.json_lines import parse_json_block
from recommender.importing.log_formats import (
    PRESETS,
    LogFormat,
    check_log_fields,
    compile_formats,
    parse_block,
)
from recommender.importing.readers import Block
from recommender.importing.report import ImportReport, InvalidImportError, SkipReason
from recommender.importing.tables import Header, TableParser, find_header
from recommender.importing.wrappers import WRAPPERS, find_wrapper

type BlockParser = Callable[[Block], tuple[list[Batch], list[tuple[int, str]]]]

_SAMPLE_LINE_COUNT = 1000
_MAX_WRAPPER_COUNT = 4
_W3C_DIRECTIVE = re.compile(r"^(?=#Fields:)", re.MULTILINE)
_W3C_QUOTED_VALUE = re.compile(r'(?<= )"[^"\n]*+"(?=[ \n])')


@dataclass
class ParsedFile:
    format_name: str
    batches: Iterator[Batch]
    is_table: bool = False


def parse_file(
    blocks: Iterator[Block], format_string: str | None, mapper: FieldMapper, report: ImportReport
) -> ParsedFile | None:
    """Return the records of a file, or None if it is empty."""
    head = list(islice(blocks, 4))
    lines = list(islice(chain.from_iterable(map(Block.split_lines, head)), _SAMPLE_LINE_COUNT))
    blocks = chain(head, blocks)
    if not "".join(lines).strip() and not any(block.text.strip() for block in head):
        return None
    if not format_string and any(line.startswith("#Fields:") for line in lines):
        return ParsedFile("W3C log", _iter_log_batches(blocks, [], _W3CParser(mapper), report))
    # Logs come first, since a visitor can put anything in one, including a CSV header.
    if choice := _choose_log_parser(lines, _list_parsers(format_string, mapper)):
        name, wrappers, parser = choice
        return ParsedFile(
            " in ".join([name, *wrappers[::-1]]), _iter_log_batches(blocks, wrappers, parser, report)
        )
    header = None if format_string else find_header(lines, mapper)
    if header and header.is_usable and not header.has_totals:
        return ParsedFile("CSV", TableParser(header, report).iter_batches(blocks), is_table=True)
    raise InvalidImportError(_describe_unknown_format(lines, format_string, header, mapper))


def _list_parsers(format_string: str | None, mapper: FieldMapper) -> dict[str, BlockParser]:
    if format_string and format_string not in PRESETS:
        formats = compile_formats([format_string], mapper)
        check_log_fields(list(formats[0].indices), f"--format is not one of {', '.join(PRESETS)}, and it")
        return {"--format": partial(parse_block, formats)}
    parsers: dict[str, BlockParser] = {
        f"{name} log": partial(parse_block, compile_formats(strings, mapper))
        for name, strings in PRESETS.items()
        if format_string in (None, name)
    }
    return parsers if format_string else parsers | {"JSON lines": partial(parse_json_block, mapper)}


def _choose_log_parser(
    lines: list[str], parsers: dict[str, BlockParser]
) -> tuple[str, list[str], BlockParser] | None:
    """Try each parser after each wrapper is removed. Of equal scores, the one with more wrappers wins."""
    sample, wrappers = Block("\n".join([*lines, ""]), 1, len(lines)), list[str]()
    best_score, choice = (0, 1), None
    while True:
        scores = {}
        for name, parser in parsers.items():
            scores[name] = _score_batches(parser(sample)[0])
            if scores[name] == (True, len(lines)):
                break
        if scores[name := max(scores, key=scores.__getitem__)] >= best_score:
            best_score, choice = scores[name], (name, list(wrappers), parsers[name])
        if len(wrappers) == _MAX_WRAPPER_COUNT or not (wrapper := find_wrapper(sample.text)):
            return choice
        wrappers.append(wrapper)
        sample = sample._replace(text=WRAPPERS[wrapper](sample.text))


def _score_batches(batches: Sequence[Batch]) -> tuple[int, int]:
    """Return whether clients are visible, and the record count.

    Heroku logs a request twice, and only the router's line has the client's address.
    """
    has_clients, record_count = False, 0
    for batch in batches:
        columns = batch.columns
        if columns.keys() & {"path", "request"} and columns.keys() & GROUPING_FIELDS:
            statuses = columns.get("status")
            record_count += sum(text[:3].isdigit() for text in statuses) if statuses else len(batch)
            texts = chain.from_iterable(columns.get(name, ()) for name in ("address", "forwarded", "extra"))
            addresses = chain.from_iterable(map(find_addresses, texts))
            has_clients = has_clients or any(address.type is AddressType.PUBLIC for address in addresses)
    return has_clients and record_count > 0, record_count


def _iter_log_batches(
    blocks: Iterable[Block], wrappers: Sequence[str], parser: BlockParser, report: ImportReport
) -> Iterator[Batch]:
    line_count = unreadable_count = 0
    for block in blocks:
        for wrapper in wrappers:
            block = block._replace(text=WRAPPERS[wrapper](block.text))
        batches, other_lines = parser(block)
        for line_number, line in other_lines:
            if line.strip()[:1] in ("", "#"):
                report.skipped[SkipReason.BLANK] += 1
            else:
                report.add_unreadable_lines(line_number, "not in the log's format")
                unreadable_count += 1
        line_count += block.line_count
        if line_count > 100_000 and unreadable_count > 0.9 * line_count:
            raise InvalidImportError(f"nearly every line is unreadable. The first is {report.first_error}.")
        yield from batches


class _W3CParser:
    """IIS and CloudFront logs, whose format is their latest #Fields directive."""

    def __init__(self, mapper: FieldMapper) -> None:
        self.mapper, self.formats = mapper, list[LogFormat]()

    def __call__(self, block: Block) -> tuple[list[Batch], list[tuple[int, str]]]:
        batches, other_lines, line_number = [], [], block.first_line_number
        text = block.text.replace("\t", " ")
        if '"' in text:
            text = _W3C_QUOTED_VALUE.sub(lambda match: match[0][1:-1].replace(" ", "+"), text)
        for section in filter(None, _W3C_DIRECTIVE.split(text) if "#Fields:" in text else [text]):
            if section.startswith("#Fields:"):
                names = section.partition("\n")[0].split()[1:]
                tokens = [token for name in names for token in (" ", Variable(name))][1:]
                self.formats = [LogFormat(tokens, self.mapper)]
                check_log_fields(list(self.formats[0].indices), "the #Fields line of this W3C log")
            # A directive with as many words as there are fields is still no record.
            section = re.sub(r"(?m)^#.*", "", section) if "#" in section else section
            section_batches, lines = parse_block(
                self.formats, Block(section, line_number, section.count("\n"))
            )
            batches += section_batches
            other_lines += lines
            line_number += section.count("\n")
        return batches, other_lines


def _describe_unknown_format(
    lines: list[str], format_string: str | None, header: Header | None, mapper: FieldMapper
) -> str:
    line_number, line = next(
        ((number, text) for number, text in enumerate(lines, 1) if text.strip()), (1, "")
    )
    if header and header.has_totals:
        return (
            f"line {header.line_number} heads a table of totals, which holds no visits. Export one row per "
            "page view, with a session id, or import the web server's access log."
        )
    if format_string:
        return f"no line matches --format. Line {line_number} is:\n  {line[:500]!r}\nCheck the format string."
    is_json = line.lstrip().startswith("{")
    if line.strip() in ("[", "{") or line.lstrip().startswith("[{"):
        return "this is one JSON document, not one record per line. Convert it with: jq -c '.[]'."
    if is_json or (header and (header.fields or not re.search(r"\d[:/]\d", line))):
        if header and not is_json:
            line_number, line = header.line_number, lines[header.line_number - 1]
        known = set[str]() if is_json or not header else header.fields
        labels = {"visit": "address" if is_json else mapper.field_names["visit"].split()[0], "path": "path"}
        missing = [label for name, label in labels.items() if name not in known]
        options = " ".join(f"--column {name}=NAME" for name in [*missing, "time"] if name not in known)
        return (
            f"line {line_number} lacks the column{'s' * (len(missing) > 1)} {' and '.join(missing)} under "
            "any known name:\n"
            f"  {line[:500]!r}\nGive {options}."
        )
    return (
        f"line {line_number} is not from an access log of a known format:\n  {line[:500]!r}\n"
        "Paste the server's log_format, LogFormat or access_log_format as --format, such as "
        """--format '$remote_addr [$time_local] "$request" $status'. For a table, give --column FIELD=NAME."""
    )
