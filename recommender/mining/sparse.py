"""Row-wise operations on sparse matrices, in blocks of bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

type Matrix = "csr_array[Any]"
type Indices = NDArray[np.integer[Any]]

# The host's own work needs cores too, and each thread holds a block in memory.
THREAD_COUNT = min(os.process_cpu_count() or 1, 4)
MAX_BLOCK_COST = 500_000


def map_threaded[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on THREAD_COUNT threads, with bounded read-ahead. `items` is consumed in the calling thread."""
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        futures = deque[Future[Result]]()
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > THREAD_COUNT:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()


def split_by_cost(costs: Indices, budget: int) -> list[slice]:
    """Return consecutive slices that each cost less than `budget`, excluding their last item."""
    block_indices = (np.cumsum(costs, dtype=np.int64) - costs) // budget
    boundaries = [*np.flatnonzero(np.diff(block_indices, prepend=-1)).tolist(), len(costs)]
    return [slice(start, end) for start, end in pairwise(boundaries)]


def stack_row_blocks(build_rows: Callable[[slice], Matrix], costs: Indices) -> Matrix:
    """Stack `build_rows` over the slices of `split_by_cost`, which bounds the size of temporary copies."""
    blocks = split_by_cost(costs, MAX_BLOCK_COST)
    return csr_array(vstack(list(map_threaded(build_rows, blocks)), format="csr"))


def get_row_indices(matrix: Matrix) -> NDArray[np.int32]:
    """Return the row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def concatenate_ranges(starts: Indices, lengths: Indices) -> NDArray[np.int64]:
    """Concatenate `range(start, start + length)` for each start and length."""
    ends = np.cumsum(lengths, dtype=np.int64)
    offsets: NDArray[np.int64] = np.repeat(starts - (ends - lengths), lengths)
    return offsets + np.arange(len(offsets))


def filter_entries(matrix: Matrix, mask: NDArray[np.bool_]) -> Matrix:
    """Keep the stored entries for which `mask` is true."""
    positions = np.flatnonzero(mask)
    starts = np.searchsorted(positions, matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((matrix.data[positions], matrix.indices[positions], starts), shape=matrix.shape)


def normalize_rows(matrix: Matrix, smoothing: float = 1e-9) -> Matrix:
    """Divide each row by its sum plus `smoothing`, which shrinks rows with few counts."""
    scales = np.repeat(1 / (matrix.sum(axis=1) + np.float32(smoothing)), np.diff(matrix.indptr))
    return csr_array((matrix.data * scales, matrix.indices, matrix.indptr), shape=matrix.shape)


def keep_top_entries(matrix: Matrix, max_count: int | None, scores: NDArray[Any] | None = None) -> Matrix:
    """Return the matrix of `select_top_entries`. `scores` defaults to the entries' values."""
    kept, starts = select_top_entries(matrix, matrix.data if scores is None else scores, max_count)
    entries = (matrix.data[kept], matrix.indices[kept], starts.astype(matrix.indptr.dtype))
    return csr_array(entries, shape=matrix.shape)


def select_top_entries(
    matrix: Matrix, scores: NDArray[Any], max_count: int | None = None
) -> tuple[Indices, Indices]:
    """Select the `max_count` entries of each row with the highest `scores`, which must not be negative.

    Return their positions in `matrix.data`, by row, descending score and column, and each row's start
    among those positions.
    """
    lengths = np.diff(matrix.indptr)
    positions = [np.zeros(0, np.intp)]
    # Each block fits the CPU cache, and its sort keys usually fit 63 bits.
    for block in split_by_cost(lengths + 4, 1 << 16):
        span = slice(matrix.indptr[block.start], matrix.indptr[block.stop])
        positions.append(
            span.start + _select_block_top(lengths[block], matrix.indices[span], scores[span], max_count)
        )
    kept_counts = lengths if max_count is None else np.minimum(lengths, min(max_count, matrix.nnz))
    return np.concatenate(positions), np.concatenate([[0], np.cumsum(kept_counts)])


def _select_block_top(
    lengths: Indices, columns: Indices, scores: NDArray[Any], max_count: int | None
) -> NDArray[np.intp]:
    """Equal to `np.lexsort((columns, -scores, rows))` with each row truncated, and many times as fast."""
    # The bits of a non-negative float32 sort as an integer does.
    row_keys = np.repeat(np.arange(len(lengths), dtype=np.int64) << 31 | 0x7FFFFFFF, lengths)
    keys, positions = _sort_with_positions(row_keys - scores.astype(np.float32, copy=False).view(np.int32))
    kept: Indices | slice = slice(None)
    if max_count is not None and lengths.max() > max_count:
        # Entries that tie with a row's last kept entry stay until the ties are broken.
        starts, kept_counts = np.cumsum(lengths) - lengths, np.minimum(lengths, max_count)
        tie_ends = np.searchsorted(keys, keys[starts + kept_counts - 1], "right")
        tied_counts = (tie_ends - starts) * (lengths > 0)
        candidates = concatenate_ranges(starts, tied_counts)
        keys, positions = keys[candidates], positions[candidates]
        kept = concatenate_ranges(np.cumsum(tied_counts) - tied_counts, kept_counts)

    is_tie = keys[1:] == keys[:-1]
    tied = np.flatnonzero(np.append(is_tie, False) | np.append(False, is_tie))
    groups, entries = np.cumsum(~np.append(False, is_tie)[tied]), positions[tied]
    entries = entries[_sort_with_positions(groups * (int(columns.max(initial=0)) + 1) + columns[entries])[1]]
    # Scores that are equal as float32 can still differ.
    tied_scores = scores[entries]
    is_misplaced = (tied_scores[1:] > tied_scores[:-1]) & (groups[1:] == groups[:-1])
    inexact = np.flatnonzero(np.isin(groups, groups[1:][is_misplaced], kind="table"))
    entries[inexact] = entries[inexact][np.lexsort((-tied_scores[inexact], groups[inexact]))]
    positions[tied] = entries
    return positions[kept]


def _sort_with_positions(keys: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the non-negative `keys` in stable order, and their original positions."""
    position_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + position_bits > 63:
        positions = np.argsort(keys, kind="stable")
        return keys[positions], positions
    # NumPy sorts integers several times as fast as it argsorts them.
    packed = keys << position_bits | np.arange(len(keys))
    packed.sort()
    return packed >> position_bits, packed & (1 << position_bits) - 1


class SparseTerm(Protocol):
    @property
    def nnz(self) -> int: ...

    def __add__(self, other: Self) -> Self: ...


def sum_sparse[Term: SparseTerm](terms: Iterable[Term]) -> Term:
    """Sum one or more terms. Terms of similar size are added first, so no entry is copied for each term."""
    stack: list[Term] = []
    for term in terms:
        stack.append(term)
        del term
        while len(stack) > 1 and stack[-2].nnz < 1.5 * stack[-1].nnz:
            stack.append(stack.pop() + stack.pop())
    while len(stack) > 1:
        stack.append(stack.pop() + stack.pop())
    return stack[0]
