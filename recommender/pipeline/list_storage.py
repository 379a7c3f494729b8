"""Pack each page's lists, and write those that changed. `results` reads them."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from recommender import database
from recommender.mining.rules import Rules
from recommender.mining.sparse import Indices, Matrix, get_row_indices, select_top_entries
from recommender.models.runs import RecommendationList
from recommender.pipeline.leases import Lease

# SQLite's single write lock is shared with the host, while PostgreSQL waits for the disk at each commit.
MAX_TRANSACTION_BYTES = {"sqlite": 2_000_000, "postgresql": 16_000_000}
ROW_OVERHEAD_BYTES = 200

type ListRow = tuple[int, str, int, bytes]
"""The first four of COLUMNS. A run builds millions, and a plain tuple is the cheapest."""
COLUMNS = ("page", "kind", "digest", "data", "first_generation")


def build_rows(kind: RecommendationList.Kind, page_ids: Indices, lists: Iterable[bytes]) -> list[ListRow]:
    lists = list(lists)
    hashes = b"".join([hashlib.sha256(data).digest() if data else bytes(32) for data in lists])
    digests = np.frombuffer(hashes, ">i8")[::4].tolist()
    return list(zip(page_ids.tolist(), [kind.value] * len(lists), digests, lists, strict=True))


def split_bytes(values: NDArray[Any], dtype: DTypeLike, starts: Indices) -> list[bytes]:
    """Encode `values` as `dtype`, and split the bytes at each row index in `starts`."""
    array = values.astype(dtype)
    data, row_bytes = array.tobytes(), array[:1].nbytes
    return [data[start:end] for start, end in pairwise((starts.astype(np.int64) * row_bytes).tolist())]


def pack_rules(rules: Rules, ids: Indices) -> Iterator[bytes]:
    """Pack in the layout of `codec.RuleList`."""
    confidences = (rules.complex, rules.direct, rules.indirect)
    columns = [split_bytes(values, "<f8", rules.starts) for values in confidences]
    return map(b"".join, zip(*columns, split_bytes(ids[rules.targets], "<i4", rules.starts), strict=True))


def pack_direct_rules(direct: Matrix, visit_counts: Indices, ids: Indices) -> Iterator[bytes]:
    """Pack as int32: the page's visit count, then each rule's target and co-occurrence count."""
    cooccurrences = np.rint(direct.data * visit_counts[get_row_indices(direct)])
    rows = split_bytes(np.column_stack([ids[direct.indices], cooccurrences]), "<i4", direct.indptr)
    for visit_count, data in zip(visit_counts.tolist(), rows, strict=True):
        yield data and visit_count.to_bytes(4, "little") + data


def pack_steps(outgoing: Matrix, incoming: Matrix, ids: Indices) -> Iterator[bytes]:
    """Pack as int32: the number of outgoing links, then (page, weight) for them and for the incoming ones."""

    def pack_by_weight(steps: Matrix) -> list[bytes]:
        order, starts = select_top_entries(steps, steps.data)
        return split_bytes(np.column_stack([ids[steps.indices[order]], steps.data[order]]), "<i4", starts)

    for out_links, in_links in zip(pack_by_weight(outgoing), pack_by_weight(incoming), strict=True):
        yield (out_links or in_links) and (len(out_links) // 8).to_bytes(4, "little") + out_links + in_links


def pack_page_ids(pages: Matrix, ids: Indices) -> list[bytes]:
    """Pack as int32: the ids of the page indices that each row of `pages` stores as its values."""
    return split_bytes(ids[pages.data], "<i4", pages.indptr)


class ListWriter:
    """Writes the changed lists of `page_ids` (sorted) to an unpublished generation, in short transactions."""

    def __init__(self, generation: int, lease: Lease, page_ids: Sequence[int]) -> None:
        self.generation, self.lease = generation, lease
        self.stored_digests: dict[tuple[int, str], int] = {}
        for batch in batched(page_ids, 2000):
            self.stored_digests |= RecommendationList.objects.load_digests(batch[0], batch[-1])
        self.pending: list[tuple[int, str, int, bytes, int]] = []
        self.pending_bytes = self.written_count = 0
        self.max_bytes = MAX_TRANSACTION_BYTES[database.get_connection().vendor]

    def write(self, rows: Iterable[ListRow]) -> None:
        for page_id, kind, digest, data in rows:
            if self.stored_digests.get((page_id, kind), 0) != digest:
                self.pending.append((page_id, kind, digest, data, self.generation))
                self.pending_bytes += len(data) + ROW_OVERHEAD_BYTES
                if self.pending_bytes > self.max_bytes:
                    self.flush()

    def flush(self) -> None:
        if self.pending:
            with self.lease.transaction():
                database.insert_rows(RecommendationList, COLUMNS, self.pending)
        self.written_count += len(self.pending)
        self.pending, self.pending_bytes = [], 0


def write_lists(generation: int, lease: Lease, rows: Sequence[ListRow]) -> None:
    writer = ListWriter(generation, lease, sorted({row[0] for row in rows}))
    writer.write(rows)
    writer.flush()
