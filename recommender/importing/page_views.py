"""Page views as numeric columns, so that millions fit in memory."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from recommender.importing.report import InvalidImportError, SkipReason
from recommender.url_normalization import is_recordable, normalize_host

type Column = NDArray[Any]
type PageKey = tuple[str, str]
"""A host or site, and a path."""

MAX_PAGES = 2_000_000
GAP = ""
"""The path of a view whose page is unknown."""
_URL = re.compile(r"https?://(?:[^/?#@]*@)?([^/?#]*)/?(.*)", re.IGNORECASE | re.DOTALL)


def hash_text(text: str) -> int:
    """Return a 63-bit hash. Stored checksums derive from it, so it must not change."""
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=8).digest()) >> 1


def hash_path(path: str) -> int:
    """Return a 32-bit hash, which is 0 for `GAP`."""
    return crc32(path.encode())


def split_url(url: str) -> tuple[str, str]:
    """Return the host, which is empty for a relative URL, and the rest."""
    match = _URL.match(url)
    return (match[1], f"/{match[2]}") if match else ("", url)


class PageRegistry:
    """Assigns an index to each (host, path) in the files."""

    def __init__(self) -> None:
        self.indices: dict[PageKey, int] = {}

    def get_index(self, host: str, path: str) -> int:
        """Return the page's index, or the negative code of `SkipReason.EXCLUDED`."""
        if path != GAP and not is_recordable(path):
            return SkipReason.EXCLUDED.code
        if len(self.indices) > MAX_PAGES:
            raise InvalidImportError(
                f"more than {MAX_PAGES:,} different pages. EXCLUDE the URLs that never repeat."
            )
        return self.indices.setdefault((normalize_host(host), path), len(self.indices))


@dataclass
class PageViews:
    """One entry per page view in each column."""

    # A hash of the visit id if `has_visit_ids`, and otherwise of the client, whose visits end by timeout.
    clients: Column
    times: Column
    # Indices in the `PageRegistry`.
    pages: Column
    # The `hash_path` of each referrer.
    referrers: Column
    has_visit_ids: bool = False
    # `clients` are the ids of `client_ids`, which include the address.
    has_addresses: bool = False
    # A hash of the whole content, for a file without times.
    digest: str = ""
    # The end index of each file's views.
    file_ends: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.pages)

    def select_rows(self, mask: Column) -> None:
        if not mask.all():
            self.clients, self.times = self.clients[mask], self.times[mask]
            self.pages, self.referrers = self.pages[mask], self.referrers[mask]

    def take_column(self, name: str) -> Column:
        """Return a column and release the reference to it, to limit peak memory."""
        column: Column = getattr(self, name)
        setattr(self, name, column[:0].copy())
        return column


def concatenate_views(
    parts: Sequence[PageViews], has_visit_ids: bool = False, has_addresses: bool = False
) -> PageViews:
    """Consume `parts`."""
    file_ends = np.cumsum([len(part) for part in parts]).tolist()
    types = {"clients": np.int64, "times": np.float64, "pages": np.int32, "referrers": np.uint32}
    clients, times, pages, referrers = (
        np.concatenate([np.empty(0, dtype), *(part.take_column(name) for part in parts)])
        for name, dtype in types.items()
    )
    return PageViews(clients, times, pages, referrers, has_visit_ids, has_addresses, file_ends=file_ends)
