"""JSON lines, read by the names of their keys."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

import msgspec
import numpy as np

from recommender.importing.fields import Batch, FieldMapper, normalize_name
from recommender.importing.readers import Block

_EMPTY: dict[str, Any] = {}
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def parse_json_block(mapper: FieldMapper, block: Block) -> tuple[list[Batch], list[tuple[int, str]]]:
    """Return the block's batch, and the (number, text) of each line that is not a record."""
    # nginx writes \xHH unless its format has escape=json.
    lines = (block.text.replace("\\x", "%") if "\\" in block.text else block.text).split("\n")[:-1]
    entries = list(map(parse_json_object, lines))
    values = {name: column for name, column in _iter_columns(entries, "", mapper) if any(column)}
    names = list(values)
    batch = Batch(np.arange(len(lines)) + block.first_line_number)
    for field_name, indices in mapper.map_names(names).items():
        sources = [names[index] for index in indices]
        batch.add_field(field_name, sources, [_convert_to_text(values[name]) for name in sources])
    # A server's other messages share the file, and have no path.
    is_record = np.zeros(len(lines), bool)
    for field_name in {"path", "request", "event"} & batch.columns.keys():
        is_record |= np.fromiter(map(bool, batch.columns[field_name]), bool, len(lines))
    other_lines = [(block.first_line_number + row, lines[row]) for row in np.flatnonzero(~is_record).tolist()]
    return [batch.select_rows(is_record)] if is_record.any() else [], other_lines


def parse_json_object(line: str) -> dict[str, Any]:
    """Return an empty object for any other text."""
    try:
        return _decode_object(line)
    except ValueError, RecursionError:
        return _EMPTY


def _iter_columns(
    entries: list[dict[str, Any]], prefix: str, mapper: FieldMapper
) -> Iterator[tuple[str, list[Any]]]:
    """Yield the dotted name and the values of each key that is a field, at any depth."""
    for key in sorted(set[str]().union(*entries)):
        name = prefix + key
        is_field = mapper.find_field(name)
        # In Elastic Common Schema, host.name is the machine's name and not the site's.
        is_parent = normalize_name(name) in mapper.prefixes and name != "host" and name.count(".") < 5
        if not (is_field or is_parent):
            continue
        values: list[Any] = list(map(dict.get, entries, repeat(key)))
        if key == "event_params":
            values = list(map(_convert_ga4_parameters, values))
        if dict not in (types := set(map(type, values))):
            yield from [(name, values)] if is_field else []
        elif is_parent:
            if len(types) > 1:
                values = [value if isinstance(value, dict) else _EMPTY for value in values]
            yield from _iter_columns(values, f"{name}.", mapper)


def _convert_ga4_parameters(parameters: Any) -> dict[str, Any]:
    """Convert [{"key": k, "value": {"string_value": v}}] to {k: v}."""
    try:
        return {str(item["key"]): next(filter(None, item["value"].values()), None) for item in parameters}
    except TypeError, KeyError, AttributeError:
        return _EMPTY


def _convert_to_text(values: list[Any]) -> list[str]:
    if (types := set(map(type, values))) == {str}:
        return values
    if types <= {int, float}:
        return msgspec.json.encode(values)[1:-1].decode().split(",")
    # Caddy logs each header as a list, which is empty for a redacted one.
    if types == {list}:
        with suppress(TypeError):
            return list(map(", ".join, values))
    return [str(value or "") if type(value) is not list else _join_strings(value) for value in values]


def _join_strings(items: list[Any]) -> str:
    return ", ".join(item for item in items if type(item) is str)
