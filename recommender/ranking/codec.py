"""Byte formats of a page's stored recommendation lists, decoded only as far as a request needs."""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any, NamedTuple

from recommender.ranking.scored_lists import SCORED_KINDS, ScoredList

SIGNALS = ("next", "ahead", "behind", "direct", "recent", "indirect", "nearby", "similar", "popular")
"""The signals between two pages, as the dashboard reports them."""
REASONS = ("next", "together", "related", "similar", "popular", "more")
"""The stored reasons. A candidate that only an earlier page supplies has the reason "earlier"."""

MERGED_PAGE_COUNT = 7
"""Number of the visit's most recent pages whose lists are merged."""
MAX_TARGETS = 160
HEAD_SIZE = 36
"""Number of targets that are candidates on the list's own page. The other targets only carry boosts."""
CARRYOVER_SIZE = 12
"""Maximum number of targets that a list adds to the candidates of a later page."""
CARRYOVER_BY_DISTANCE = (0, 8, 4, 0, 0, 0, 0)
"""Carryover sizes when the current page's head is full. Larger values cost time and add no hits."""
COLUMN_BY_LENGTH = (0, 1, 2, 2, 3, 3, 3)
REVISIT_COLUMN, CARRYOVER_COLUMN, COLUMN_COUNT = 4, 5, 6
"""A target's score columns: four by visit length, one for a revisited source page, one for carryover."""

# A byte encodes (byte − offset) / scale. Scores and boosts are natural logarithms.
SCORE_OFFSET, SCORE_SCALE = 180, 10
BOOST_OFFSET, BOOST_SCALE = 128, 24
SCORE_VALUES = [(byte - SCORE_OFFSET) / SCORE_SCALE for byte in range(256)]
BOOST_VALUES = [(byte - BOOST_OFFSET) / BOOST_SCALE for byte in range(256)]

HEADER = struct.Struct("=HH")
DECAY_START, DISCOUNT_START, SCALE_START, _BODY_START = (
    HEADER.size + MERGED_PAGE_COUNT * table for table in range(4)
)
_RULE_SIZE = 28


class BlendList:
    """A blend list of n targets, h = min(n, HEAD_SIZE) head entries and p trigrams.

    HEADER                        n and p
    3 × uint8[MERGED_PAGE_COUNT]  the model's decay and discount by distance, and its scale by visit length
    int32[n], int32[p]            the targets; the previous page of each trigram, sorted
    2 × uint8[n]                  each target's boost at distance 1, and at greater distances
    uint8[h, COLUMN_COUNT]        scores
    2 × uint8[p]                  each trigram's target, as an index into the head, and its boost
    uint8[h]                      indices into REASONS
    uint8[h, SIGNALS]             each signal's share, in percent
    """

    __slots__ = (
        "_previous_pages",
        "_reasons_start",
        "_trigrams_start",
        "carryover_scores",
        "data",
        "far_boosts",
        "low_bytes",
        "near_boosts",
        "targets",
    )

    def __init__(self, data: bytes) -> None:
        target_count, trigram_count = HEADER.unpack_from(data)
        targets_end = _BODY_START + 4 * target_count
        boosts_start = targets_end + 4 * trigram_count
        self.targets = array("i", data[_BODY_START:targets_end])
        self.low_bytes = data[_BODY_START:targets_end:4]
        self._previous_pages = array("i", data[targets_end:boosts_start])
        scores_start = boosts_start + 2 * target_count
        self.near_boosts = data[boosts_start : boosts_start + target_count]
        self.far_boosts = data[boosts_start + target_count : scores_start]
        # Without the sections above, so that none is in memory twice.
        self.data = data[:_BODY_START] + data[scores_start:]
        self._trigrams_start = _BODY_START + COLUMN_COUNT * min(target_count, HEAD_SIZE)
        self._reasons_start = self._trigrams_start + 2 * trigram_count
        self.carryover_scores = self.get_scores(CARRYOVER_COLUMN)[:CARRYOVER_SIZE]

    def get_scores(self, column: int) -> bytes:
        return self.data[_BODY_START + column : self._trigrams_start : COLUMN_COUNT]

    def find_trigrams(self, previous_page: int) -> Iterable[tuple[int, int]]:
        """Return (head index, boost) for each target that followed `previous_page` and then this page."""
        pages = self._previous_pages
        first, last = bisect_left(pages, previous_page), bisect_right(pages, previous_page)
        if first == last:
            return ()
        indices, boosts = self._trigrams_start, self._trigrams_start + len(pages)
        return zip(self.data[indices + first : indices + last], self.data[boosts + first : boosts + last])

    def get_reason(self, target: int) -> str:
        try:
            return REASONS[self.data[self._reasons_start + self.targets.index(target, 0, HEAD_SIZE)]]
        except ValueError:
            return "earlier"

    def get_shares(self, head_index: int) -> dict[str, float]:
        start = self._reasons_start + min(len(self.targets), HEAD_SIZE) + len(SIGNALS) * head_index
        percents = self.data[start : start + len(SIGNALS)]
        return {signal: percent / sum(percents) for signal, percent in zip(SIGNALS, percents) if percent}


class Rule(NamedTuple):
    target: int
    direct: float
    indirect: float
    complex: float


class RuleList:
    """n rules, best first: float64[n] each of complex, direct and indirect confidence, int32[n] targets."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data

    def decode_rules(self) -> list[Rule]:
        complex_values, direct, indirect, targets = map(self._decode_column, range(4))
        return list(map(Rule, targets, direct, indirect, complex_values))

    def get_scores(self) -> dict[int, float]:
        return dict(zip(self._decode_column(3), self._decode_column(0)))

    def get_reason(self, target: int) -> str:
        return "together" if self._decode_column(1)[self._decode_column(3).index(target)] else "related"

    def _decode_column(self, column: int) -> tuple[Any, ...]:
        rule_count = len(self.data) // _RULE_SIZE
        return struct.unpack_from(f"<{rule_count}{'dddi'[column]}", self.data, 8 * rule_count * column)


type DecodedList = BlendList | RuleList | ScoredList | tuple[int, ...]
"""The tuple holds a trail's page ids."""


def decode_list(ranking: str, data: bytes) -> DecodedList:
    if ranking in SCORED_KINDS:
        return ScoredList(data)
    if ranking == "trail":
        return struct.unpack(f"<{len(data) // 4}i", data)
    return RuleList(data) if ranking == "complex" or not data else BlendList(data)
