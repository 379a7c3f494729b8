"""Replay visits through the ranking code that serves requests, and measure its accuracy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recommender.mining import rules
from recommender.mining.cooccurrence import Counts
from recommender.mining.features import SiteFeatures, SiteMetadata
from recommender.mining.network import Model
from recommender.mining.packing import pack_page_lists
from recommender.mining.sequence import SequenceParameters, pack_sequence_model
from recommender.mining.sparse import Indices, Matrix, keep_top_entries, normalize_rows
from recommender.mining.visits import GAP, Visits
from recommender.ranking.codec import DecodedList, decode_list
from recommender.ranking.damping import compute_damping_factors
from recommender.ranking.scoring import MAX_SHALLOW_SIZE, rank_pages
from recommender.ranking.sequence import SequenceModel

POPULAR_PAGE_COUNT = 200
MAX_REPLAYED_VIEWS = 200
"""Limit for each visit."""

type Recommender = Callable[[Sequence[int], Sequence[Sequence[int]]], Sequence[int]]
"""Maps a history and the lists shown so far, newest first, to the next list."""
type ListsByPage = dict[int, DecodedList]
"""Keyed by page index. Inside a list, a page's id is its index − GAP."""


class Estimate(NamedTuple):
    """A mean over steps, with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Accuracy:
    step_count: int
    hit_rate: Estimate
    mrr: Estimate
    offered: Estimate
    """The share of next pages that were in any list of the visit so far."""
    page_count: int
    """Number of distinct pages in the lists."""
    unlinked_step_count: int
    unlinked_hit_rate: Estimate
    """The hit rate on the steps to a page that the current page does not link to."""


def replay_visits(
    recommend_pages: Recommender,
    visits: Visits,
    is_item: NDArray[np.bool_] | None = None,
    is_unlinked: Callable[[int, int], bool] | None = None,
) -> Accuracy:
    """Score each list against the next item, if that is new to the visit and no gap precedes it.

    `is_unlinked(source, target)` selects the steps of `unlinked_hit_rate`.
    """
    non_items = set() if is_item is None else set(np.flatnonzero(~is_item).tolist())
    totals, all_offered = np.zeros((len(visits), 6)), set[int]()
    for index, (start, end) in enumerate(pairwise(visits.starts.tolist())):
        visit, offered = visits.pages[start : min(end, start + MAX_REPLAYED_VIEWS)].tolist(), set[int]()
        shown_lists: list[Sequence[int]] = []
        for position in range(1, len(visit)):
            page = next((page for page in visit[position:] if page not in non_items), GAP)
            shown_lists.insert(0, links := recommend_pages(visit[:position], shown_lists))
            offered.update(links)
            if page != GAP and page not in visit[:position]:
                is_hit = page in links
                reciprocal_rank = 1 / (links.index(page) + 1) if is_hit else 0
                totals[index, :4] += 1, is_hit, reciprocal_rank, page in offered
                if is_unlinked and visit[position - 1] != GAP and is_unlinked(visit[position - 1], page):
                    totals[index, 4:] += 1, is_hit
        all_offered |= offered
    step_counts, *outcomes, unlinked_counts, unlinked_hits = totals.T
    hit_rate, mrr, offered_rate = (_estimate_mean(outcome, step_counts) for outcome in outcomes)
    return Accuracy(
        int(step_counts.sum()),
        hit_rate,
        mrr,
        offered_rate,
        len(all_offered),
        int(unlinked_counts.sum()),
        _estimate_mean(unlinked_hits, unlinked_counts),
    )


def _estimate_mean(totals: NDArray[np.float64], step_counts: NDArray[np.float64]) -> Estimate:
    """Steps of one visit are correlated, so the variance is that of a ratio of sums over visits."""
    if not step_counts.any():
        return Estimate(0.0, 0.0, 1.0)
    step_count = float(step_counts.sum())
    mean = float(totals.sum()) / step_count
    variance = float(((totals - mean * step_counts) ** 2).sum()) / step_count**2
    # Wilson score interval at the effective sample size.
    sample_size = mean * (1 - mean) / variance if variance > 1e-12 else int(np.count_nonzero(step_counts))
    correction = 1.96**2 / min(sample_size, step_count)
    centre, radius = mean + correction / 2, (correction * mean * (1 - mean) + correction**2 / 4) ** 0.5
    low, high = (centre - radius) / (1 + correction), (centre + radius) / (1 + correction)
    return Estimate(mean, max(0.0, low), min(1.0, high))


def build_baseline_lists(
    counts: Counts, visits: Visits, thresholds: rules.Thresholds
) -> dict[str, ListsByPage]:
    """Return the lists of each ranking except the blend, for the pages of `visits`."""
    sources = np.setdiff1d(visits.pages, [GAP])
    direct = rules.compute_direct_rules(counts.cooccurrences, counts.visit_count, thresholds)
    max_transitive, complex_lists = rules.compute_max_transitive(direct), []
    for block in rules.split_sources(direct, sources):
        block_rules = rules.compute_complex_rules(direct, block, max_transitive, thresholds)
        complex_lists += _build_rule_lists(block_rules.starts, block_rules.targets, block_rules.complex)

    step_confidences = normalize_rows(counts.steps[sources].astype(np.float64))
    return {
        "popular": {},
        "direct": build_top_lists(direct[sources], sources, thresholds.max_rules_per_page),
        "complex": dict(zip(sources.tolist(), complex_lists, strict=True)),
        "trails": build_top_lists(step_confidences, sources, thresholds.max_rules_per_page),
    }


def build_top_lists(scores: Matrix, sources: Indices, max_length: int | None) -> ListsByPage:
    """Return lists of the highest `scores`, which has one row for each of `sources`."""
    top = keep_top_entries(scores, max_length)
    return dict(zip(sources.tolist(), _build_rule_lists(top.indptr, top.indices, top.data), strict=True))


def get_page_ids(page_count: int) -> Indices:
    return np.arange(page_count) - GAP


def build_sequence_model(site: SiteFeatures, parameters: SequenceParameters) -> SequenceModel:
    return SequenceModel(pack_sequence_model(parameters, site, get_page_ids(len(site.visit_counts))))


def build_blend_lists(site: SiteFeatures, model: Model, visits: Visits) -> ListsByPage:
    """Return the blend's lists for the pages of `visits`."""
    sources = np.setdiff1d(visits.pages, [GAP])
    encoded = pack_page_lists(site, model, sources, get_page_ids(visits.page_count))
    return {
        page: decode_list("blend", data) for page, data in zip(sources.tolist(), encoded, strict=True) if data
    }


def _build_rule_lists(starts: Indices, targets: Indices, scores: NDArray[np.float64]) -> list[DecodedList]:
    confidences, page_ids = scores.astype("<f8"), (targets - GAP).astype("<i4")
    return [
        decode_list("complex", confidences[start:end].tobytes() * 3 + page_ids[start:end].tobytes())
        for start, end in pairwise(starts.tolist())
    ]


def build_recommender(
    lists: ListsByPage,
    visit_counts: Indices,
    site: SiteMetadata,
    link_count: int,
    damping_pages: int,
    sequence_model: SequenceModel | None = None,
) -> Recommender:
    """Like a web process, the recommender returns only eligible items in the current page's language."""
    is_candidate = site.eligible & site.get_item_mask()
    eligible, languages = is_candidate.tolist(), site.language.tolist()
    popular_by_language = {}
    for language in {0, *languages}:
        pages = np.flatnonzero(is_candidate & (np.isin(site.language, [0, language]) | (language == 0)))
        pages = pages[np.argsort(-visit_counts[pages], kind="stable")[:POPULAR_PAGE_COUNT]]
        popular_by_language[language] = list(
            zip((pages - GAP).tolist(), visit_counts[pages].tolist(), strict=True)
        )

    def recommend_pages(visit: Sequence[int], shown_lists: Sequence[Sequence[int]]) -> list[int]:
        language = next((languages[page] for page in reversed(visit) if page != GAP), 0)
        history = [(page - GAP, lists.get(page)) for page in visit]
        shown_ids = [[page - GAP for page in links] for links in shown_lists[:damping_pages]]
        factors = compute_damping_factors(shown_ids, damping_pages)
        ranked = (
            page + GAP
            for page, _, _ in rank_pages(
                history, popular_by_language[language], factors, link_count > MAX_SHALLOW_SIZE, sequence_model
            )
        )
        allowed = (
            page for page in ranked if eligible[page] and (not language or languages[page] in (0, language))
        )
        return list(islice(allowed, link_count))

    return recommend_pages
