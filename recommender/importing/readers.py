"""A file, gzipped or not, as blocks of whole lines."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from recommender.importing.report import InvalidImportError

MAX_LINE_LENGTH = 1_000_000
"""In characters. Matomo's header for visits of 500 actions has about half as many."""
MAX_EXPANSION = 200
"""Gzip compresses real logs 10 to 50 times."""
_MIN_BOMB_SIZE = 4 << 20
_BLOCK_SIZE = 1 << 19
_GZIP_MAGIC = b"\x1f\x8b"


class Block(NamedTuple):
    # Each line ends with a newline.
    text: str
    first_line_number: int
    line_count: int

    def split_lines(self) -> list[str]:
        return self.text.split("\n")[:-1]


class _CountingReader(io.RawIOBase):
    """Counts the bytes read, and replays those of the gzip test, since a pipe cannot seek."""

    def __init__(self, file: BinaryIO, on_read: Callable[[int], object]) -> None:
        self.file, self.on_read = file, on_read
        self.head, self.byte_count = file.read(len(_GZIP_MAGIC)), 0
        self.is_gzip = self.head == _GZIP_MAGIC

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        # Small reads of gzip keep byte_count close to what has been decompressed.
        size = min(len(buffer), 1 << 13) if self.is_gzip else len(buffer)
        data, self.head = self.head or self.file.read(size), b""
        buffer[: len(data)] = data
        self.byte_count += len(data)
        self.on_read(len(data))
        return len(data)


def iter_blocks(filename: str, on_read: Callable[[int], object]) -> Iterator[Block]:
    """Read a file, or standard input for "-". `on_read` receives the size of each read."""
    try:
        with nullcontext(sys.stdin.buffer) if filename == "-" else open(filename, "rb") as file:
            blocks = _decode_blocks(_CountingReader(file, on_read))
            # Reading ahead refuses a gzip bomb before any of its lines is parsed.
            yield from list(islice(blocks, _MIN_BOMB_SIZE // _BLOCK_SIZE + 1))
            yield from blocks
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidImportError(
            f"the gzip data is damaged or cut short ({error}). Copy the file again."
        ) from None
    except OSError as error:
        raise InvalidImportError(f"cannot be read: {error.strerror or error}.") from None


def _decode_blocks(source: _CountingReader) -> Iterator[Block]:
    binary = gzip.GzipFile(fileobj=source) if source.is_gzip else io.BufferedReader(source, 1 << 16)
    file = io.TextIOWrapper(binary, "utf-8-sig", "replace")
    size, line_number = 0, 1
    while text := file.read(_BLOCK_SIZE) + file.readline(MAX_LINE_LENGTH + 1):
        if not size:
            # Rotation by copytruncate can leave a log that starts with NUL bytes.
            if not (text := text.lstrip("\0")):
                continue
            if text.count("\0", 0, 200) > 3:
                raise InvalidImportError(
                    "this is not UTF-8 text: it looks like UTF-16, a workbook or an archive. "
                    "Save it as CSV UTF-8, or unpack it."
                )
        size += len(text)
        if size > max(_MIN_BOMB_SIZE, source.byte_count * MAX_EXPANSION):
            raise InvalidImportError(
                f"the gzip data expands more than {MAX_EXPANSION} times, as no real log does. "
                "If you trust it, unpack it first."
            )
        text = text if text.endswith("\n") else f"{text}\n"
        block = Block(text, line_number, text.count("\n"))
        line_number += block.line_count
        # Only the last line can exceed _BLOCK_SIZE.
        if len(text) - text.rfind("\n", 0, -1) - 2 > MAX_LINE_LENGTH:
            raise InvalidImportError(
                f"line {line_number - 1} is longer than {MAX_LINE_LENGTH:,} characters. Remove it."
            )
        yield block
