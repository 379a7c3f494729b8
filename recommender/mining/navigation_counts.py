"""Exact counts for the dashboard: each page's traffic, and how often each trail was walked."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from recommender.mining.cooccurrence import count_pairs, get_visit_indices
from recommender.mining.sparse import Indices
from recommender.mining.visits import GAP, Visits

type Hashes = NDArray[np.uint64]

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FILTER_SHIFT = np.uint64(64 - 24)


def count_page_traffic(visits: Visits) -> NDArray[np.int32]:
    """Return (4, page_count): each page's visits, page views, entrances and exits."""
    is_known, shape = visits.pages != GAP, (len(visits), visits.page_count)
    visited_pages = count_pairs(get_visit_indices(visits)[is_known], visits.pages[is_known], shape).indices
    is_nonempty = np.diff(visits.starts) > 0
    first_pages = visits.pages[visits.starts[:-1][is_nonempty]]
    last_pages = visits.pages[visits.starts[1:][is_nonempty] - 1]
    groups = (visited_pages, visits.pages, first_pages, last_pages)
    return np.array([np.bincount(pages[pages != GAP], minlength=shape[1]) for pages in groups], np.int32)


def hash_prefixes(sequences: Indices) -> Iterator[Hashes]:
    """Yield the 64-bit hashes of the rows of `sequences` cut to 1, 2 and more columns."""
    hashes = np.zeros(len(sequences), np.uint64)
    for column in sequences.T:
        yield (hashes := _extend_hashes(hashes, column))


def hash_sequences(sequences: Indices) -> Hashes:
    *_, hashes = hash_prefixes(sequences)
    return hashes


def count_walks(
    page_ids: Indices, starts: Indices, trails_by_length: list[Indices]
) -> list[NDArray[np.int64]]:
    """Count the occurrences of each trail as consecutive page views of one visit.

    `page_ids` has the visits end to end, divided at `starts`, with 0 for a gap. Each array of
    `trails_by_length` has the page ids of the trails of one length, one trail in each row.
    """
    # A Bloom filter of the trails' prefixes discards most positions after a page or two.
    is_prefix = np.zeros(1 << 24, np.bool_)
    for trails in trails_by_length:
        for hashes in hash_prefixes(trails):
            is_prefix[hashes >> _FILTER_SHIFT] = True
    views = np.insert(page_ids, starts[1:], 0)
    positions = np.flatnonzero(views)
    hashes, length, counts = np.zeros(len(positions), np.uint64), 0, {}
    for trails in sorted(trails_by_length, key=lambda trails: trails.shape[1]):
        while length < trails.shape[1]:
            next_ids = views[positions + length]
            hashes, length = _extend_hashes(hashes, next_ids), length + 1
            is_kept = is_prefix[hashes >> _FILTER_SHIFT] & (next_ids != 0)
            positions, hashes = positions[is_kept], hashes[is_kept]
        walked, keys = np.sort(hashes), hash_sequences(trails)
        counts[length] = np.searchsorted(walked, keys, "right") - np.searchsorted(walked, keys)
    return [counts[trails.shape[1]] for trails in trails_by_length]


def _extend_hashes(hashes: Hashes, page_ids: Indices) -> Hashes:
    mixed = (hashes + page_ids.astype(np.uint64)) * _MULTIPLIER
    extended: Hashes = mixed ^ (mixed >> np.uint64(32))
    return extended
