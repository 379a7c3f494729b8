"""Hashed term counts for any script, vectorized over a whole batch of texts."""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from recommender.mining.cooccurrence import count_pairs
from recommender.mining.sparse import Indices, Matrix

type Hashes = NDArray[np.uint32]

_SEPARATOR, _LETTER, _UNSPACED = range(3)
# Thai and Lao, Myanmar, Khmer, kana, Han, Hangul (whose suffixes are joined to words), and more Han.
_UNSPACED_SCRIPTS = (
    (0x0E00, 0x0F00),
    (0x1000, 0x10A0),
    (0x1780, 0x1800),
    (0x3040, 0x3100),
    (0x3400, 0xA000),
    (0xAC00, 0xD7B0),
    (0x20000, 0x32000),
)
_MULTIPLIERS = np.random.default_rng(0).integers(2**32, size=32, dtype=np.uint32) | 1


def count_words(texts: Sequence[str], languages: Indices, column_count: int) -> Matrix:
    """Count the words, and the character bigrams of scripts without spaces. Returns (texts, column_count)."""
    codes, classes, ends = _encode_texts(texts)
    is_letter, is_unspaced = classes == _LETTER, classes == _UNSPACED
    starts = np.flatnonzero(is_letter & ~np.roll(is_letter, 1))
    lengths = np.flatnonzero(is_letter & ~np.roll(is_letter, -1)) - starts + 1
    offsets = np.cumsum(lengths) - lengths
    positions = np.arange(lengths.sum(), dtype=np.int32) - np.repeat(offsets.astype(np.int32), lengths)
    words = np.add.reduceat(codes[is_letter] * _MULTIPLIERS.take(positions & 31), offsets, dtype=np.uint32)
    firsts = np.flatnonzero(is_unspaced & (np.roll(is_unspaced, -1) | ~np.roll(is_unspaced, 1)))
    bigrams = codes[firsts] * _MULTIPLIERS[0] + codes[firsts + 1] * is_unspaced[firsts + 1] * _MULTIPLIERS[1]
    hashes = np.concatenate([words, bigrams])
    return _count_hashes(hashes, np.concatenate([starts, firsts]), ends, languages, column_count)


def count_trigrams(texts: Sequence[str], languages: Indices, column_count: int) -> Matrix:
    """Count each word's character trigrams, including those at its edges. Returns (texts, column_count)."""
    codes, classes, ends = _encode_texts(texts)
    codes = codes * (classes != _SEPARATOR)
    centers = np.flatnonzero(codes)
    hashes = sum(codes[centers + offset - 1] * _MULTIPLIERS[offset] for offset in range(3))
    return _count_hashes(np.asarray(hashes), centers, ends, languages, column_count)


def _encode_texts(texts: Sequence[str]) -> tuple[Hashes, NDArray[np.uint8], Indices]:
    """Return the code points of the joined `texts`, their classes, and the offset at which each text ends."""
    normalized = [unicodedata.normalize("NFKC", text).casefold() + " " for text in texts]
    codes = np.frombuffer("".join(normalized).encode("utf-32-le", "replace"), "<u4")
    classes = _build_character_classes().take(codes, mode="clip")
    # One letter beside an apostrophe, as in "baker's" and "l'eau", is not a word.
    apostrophes = np.flatnonzero((codes == ord("'")) | (codes == ord("’")))
    for step in -1, 1:
        is_single = classes.take(apostrophes + 2 * step, mode="wrap") == _SEPARATOR
        classes[apostrophes[is_single] + step] = _SEPARATOR
    return codes, classes, np.cumsum(list(map(len, normalized)))


@cache
def _build_character_classes() -> NDArray[np.uint8]:
    # Combining marks count as letters, or words in Indic scripts would be split.
    is_letter = [unicodedata.category(chr(code))[0] in "LMN" for code in range(0x32000)]
    classes = np.array([*is_letter, _SEPARATOR], np.uint8)
    for start, stop in _UNSPACED_SCRIPTS:
        classes[start:stop] *= _UNSPACED
    return classes


def _count_hashes(
    hashes: Hashes, offsets: Indices, ends: Indices, languages: Indices, column_count: int
) -> Matrix:
    rows = np.searchsorted(ends, offsets, "right").astype(np.int32)
    # Each language has its own terms, or the stop words of a rare language would have a high IDF.
    hashes = hashes + languages.astype(np.uint32)[rows] * _MULTIPLIERS[-1]
    return count_pairs(rows, (hashes % column_count).astype(np.int32), (len(ends), column_count))
