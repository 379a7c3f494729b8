"""Merge the stored lists of a visit's pages into one ranking."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import compress
from math import exp, log
from operator import itemgetter

from recommender.ranking import codec
from recommender.ranking.codec import (
    BOOST_VALUES,
    CARRYOVER_BY_DISTANCE,
    CARRYOVER_SIZE,
    DECAY_START,
    DISCOUNT_START,
    HEAD_SIZE,
    MERGED_PAGE_COUNT,
    SCALE_START,
    SCORE_VALUES,
    BlendList,
    DecodedList,
    RuleList,
)
from recommender.ranking.sequence import CONTEXT_LENGTH, SequenceModel

type History = Sequence[tuple[int, DecodedList | None, *tuple[object, ...]]]
"""A visit's (page id, list) entries, oldest first. An unknown page has id 0.

Only the lists of the last MERGED_PAGE_COUNT entries are read.
"""
type RankedPage = tuple[int, float, str]
"""Page id, score and reason."""
type ScoreTier = tuple[dict[int, int], list[float]]
"""Each candidate's index, and the log score at each index."""

MAX_SHALLOW_SIZE = 10
"""A longer list, like a filtered one, needs a deep ranking."""
SEQUENCE_TARGET_COUNT = 48
"""Number of the current page's targets that the sequence model scores, unless the ranking is deep."""

_get_page_id = itemgetter(0)
_INDICES = list(range(codec.MAX_TARGETS + MERGED_PAGE_COUNT * CARRYOVER_SIZE))
_HEAD_INDICES = _INDICES[:HEAD_SIZE]
_IS_ZERO = b"\1" + bytes(255)


def rank_pages(
    history: History,
    popular_pages: Sequence[tuple[int, int]],
    damping_factors: Mapping[int, float],
    deep: bool = False,
    sequence_model: SequenceModel | None = None,
) -> Iterator[RankedPage]:
    """Yield the unseen pages in descending order of damped score.

    `popular_pages` holds (page id, visit count), most visited first. Set `deep` for a filtered list, or
    one longer than MAX_SHALLOW_SIZE: the ranking then has more candidates.
    """
    current_list, excluded, score = history[-1][1] if history else None, set(map(_get_page_id, history)), 1.0
    if isinstance(current_list, RuleList):
        rules = current_list.get_scores()
        for page in damping_factors.keys() & rules.keys():
            rules[page] *= damping_factors[page]
        for page in sorted(sorted(rules), key=rules.__getitem__, reverse=True):
            if rules[page] and page not in excluded:
                excluded.add(page)
                yield page, (score := rules[page]), current_list.get_reason(page)
    else:
        for tier, (index_by_page, scores) in enumerate(iter_score_tiers(history, deep, sequence_model)):
            scale = score / 2 / exp(max(scores)) if tier else 1.0
            for page, factor in damping_factors.items():
                if not factor:
                    excluded.add(page)
                elif page in index_by_page:
                    scores[index_by_page[page]] += log(factor)
            pages = list(index_by_page)
            for index in sorted(_INDICES[: len(pages)], key=scores.__getitem__, reverse=True):
                if (page := pages[index]) not in excluded:
                    reason = current_list.get_reason(page) if type(current_list) is BlendList else "earlier"
                    yield page, (score := scale * exp(scores[index])), reason
            excluded.update(pages)
    excluded.update(page for page, factor in damping_factors.items() if not factor)
    yield from _iter_popular_pages(popular_pages, excluded, damping_factors, score / 2)


def select_score_column(history: History) -> int:
    earlier, current_page = history[-MERGED_PAGE_COUNT:-1], history[-1][0]
    for entry in earlier:
        if entry[0] == current_page:
            return codec.REVISIT_COLUMN
    return codec.COLUMN_BY_LENGTH[len(earlier)]


def iter_score_tiers(history: History, deep: bool, model: SequenceModel | None) -> Iterator[ScoreTier]:
    """Yield the sequence model's scores, if it ranks this history, and then the merged lists' scores.

    Below MERGED_PAGE_COUNT pages the merge is about as accurate as the model, and cheaper.
    """
    if (
        model
        and len(history) >= MERGED_PAGE_COUNT
        and history[-1][0] in model.sources
        and isinstance(current_list := history[-1][1], BlendList)
    ):
        targets = current_list.targets[: None if deep else SEQUENCE_TARGET_COUNT]
        for entry in history[-MERGED_PAGE_COUNT:-1]:
            if isinstance(earlier_list := entry[1], BlendList):
                targets += earlier_list.targets[:CARRYOVER_SIZE]
        context = list(map(_get_page_id, history[: -CONTEXT_LENGTH - 1 : -1]))
        if candidates := sorted(model.output_rows.keys() & set(targets).difference(context)):
            yield dict(zip(candidates, _INDICES)), model.score_candidates(context, candidates)
    yield merge_scores(history, deep)


def merge_scores(history: History, deep: bool = False) -> ScoreTier:
    """Sum the stored scores and boosts. The current page's head has the first indices.

    `mining.training` fits this same sum.
    """
    index_by_page: dict[int, int] = {}
    scores: list[float] = []
    length, merged_pages, is_head_full = min(len(history), MERGED_PAGE_COUNT), set(), False
    # A filter on the low byte of the id rejects most non-candidates in one translate() call.
    candidate_filter = bytearray(256)
    for distance, entry in enumerate(history[: -MERGED_PAGE_COUNT - 1 : -1]):
        page, blend_list = entry[0], entry[1]
        if page in merged_pages or not isinstance(blend_list, BlendList):
            continue
        merged_pages.add(page)
        data, targets, low_bytes = blend_list.data, blend_list.targets, blend_list.low_bytes
        if not distance:
            scores = [SCORE_VALUES[score] for score in blend_list.get_scores(select_score_column(history))]
            index_by_page = dict(zip(targets, _HEAD_INDICES))
            is_head_full = len(scores) == HEAD_SIZE and not deep
            # Byte 0 always passes; a false positive costs one dict lookup.
            zeroed_bytes = bytes.maketrans(low_bytes[:HEAD_SIZE], bytes(len(scores)))
            candidate_filter[:] = zeroed_bytes.translate(_IS_ZERO)
            for index, boost in blend_list.find_trigrams(history[-2][0]) if length > 1 else ():
                scores[index] += BOOST_VALUES[boost]
            continue
        weight = BOOST_VALUES[data[DECAY_START + distance]] * BOOST_VALUES[data[SCALE_START + length - 1]]
        boosts = blend_list.near_boosts if distance == 1 else blend_list.far_boosts
        for position in compress(_INDICES, low_bytes.translate(candidate_filter)):
            if (candidate := index_by_page.get(targets[position])) is not None:
                scores[candidate] += weight * BOOST_VALUES[boosts[position]]
        if count := CARRYOVER_BY_DISTANCE[distance] if is_head_full else CARRYOVER_SIZE:
            discount = BOOST_VALUES[data[DISCOUNT_START + distance]]
            for score, target, low_byte in zip(blend_list.carryover_scores[:count], targets, low_bytes):
                if target not in index_by_page:
                    index_by_page[target], candidate_filter[low_byte] = len(scores), 1
                    scores.append(SCORE_VALUES[score] + discount)
    return index_by_page, scores


def _iter_popular_pages(
    popular_pages: Sequence[tuple[int, int]],
    excluded: set[int],
    damping_factors: Mapping[int, float],
    max_score: float,
) -> Iterator[RankedPage]:
    """Yield popular pages by damped score. A damped page stays in the heap until no page can outscore it."""
    heap: list[tuple[float, int, str]] = []
    for page, visit_count in popular_pages:
        if page not in excluded:
            score = max_score * ((visit_count + 1) / (popular_pages[0][1] + 1))
            heappush(
                heap, (-score * damping_factors.get(page, 1.0), page, "popular" if visit_count else "more")
            )
            while heap and -heap[0][0] >= score:
                negated_score, best_page, reason = heappop(heap)
                yield best_page, -negated_score, reason
    for negated_score, page, reason in sorted(heap):
        yield page, -negated_score, reason
