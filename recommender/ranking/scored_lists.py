"""The stored lists of the `similar`, `bought_together` and `trending` strategies."""

import struct
from collections.abc import Iterator, Sequence
from operator import itemgetter
from zlib import crc32

SCORED_KINDS = ("similar", "basket", "trending")
LIST_REASONS = ("similar", "bought", "also_bought", "trending", "more")

_ENTRY = struct.Struct("<ifB")
_SCORE = itemgetter(1)


class ScoredList:
    """Entries of an int32 page id, a float32 score and a uint8 index in LIST_REASONS, best first."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data

    def __iter__(self) -> Iterator[tuple[int, float, str]]:
        for page_id, score, reason in _ENTRY.iter_unpack(self.data):
            yield page_id, score, LIST_REASONS[reason]


def get_site_list_id(site: str) -> int:
    """The id under which a site-wide list is stored. It is negative, so that no page has it."""
    return -(crc32(site.encode()) >> 1) - 1


def merge_lists(lists: Sequence[ScoredList]) -> Iterator[tuple[int, float, str]]:
    """Yield each target with the sum of its scores and its strongest reason, best first."""
    if len(lists) == 1:
        return iter(lists[0])
    scores: dict[int, float] = {}
    reasons: dict[int, int] = {}
    for scored_list in lists:
        for page_id, score, reason in _ENTRY.iter_unpack(scored_list.data):
            if page_id not in scores:
                scores[page_id], reasons[page_id] = score, reason
                continue
            scores[page_id] += score
            if reason < reasons[page_id]:
                reasons[page_id] = reason
    ranked = sorted(scores.items(), key=_SCORE, reverse=True)
    return ((page_id, score, LIST_REASONS[reasons[page_id]]) for page_id, score in ranked)
