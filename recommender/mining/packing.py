"""Evaluate the model for each page's candidates, and encode the result as a `ranking.codec.BlendList`."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.mining import network
from recommender.mining.candidates import PRIOR_WEIGHTS, Candidates, SparseLookup, generate_candidates
from recommender.mining.features import Floats, SiteFeatures
from recommender.mining.network import Model, Parameters
from recommender.mining.sparse import Indices, Matrix, filter_entries, get_row_indices, select_top_entries
from recommender.ranking import codec

MAX_TRIGRAMS = 768
PROMOTED_RANK, MAX_PROMOTED_RANK, STRONG_SHARE = 3, 5, 0.2
"""A new page's rank. Targets in STRONG_SHARE of the source's visits push it down to MAX_PROMOTED_RANK."""
SIGNAL_GROUPS = np.array(
    [[signal == name.replace("onward", "next") for name in PRIOR_WEIGHTS] for signal in codec.SIGNALS],
    np.float32,
)
"""(SIGNALS, PRIOR_WEIGHTS) maps the mix's signals to the reported signals."""
OUTLIER_MARGIN = 0.15
"""Distance outside a feature's training range, as a fraction of that range, that makes an outlier."""
MIN_FREQUENT_COUNT, FREQUENT_SHARE = 2, 0.1
"""Minimum count, and minimum share of the source's steps or visits, for a reason that says "often"."""


def pack_page_lists(site: SiteFeatures, model: Model, sources: Indices, page_ids: Indices) -> list[bytes]:
    """Return each source's encoded list, or b"" if it has no targets. `page_ids` is (size,)."""
    parameters = network.load_parameters(model)
    return [
        data
        for block in generate_candidates(site, sources)
        for data in _pack_block(site, parameters, block, page_ids)
    ]


def _pack_block(
    site: SiteFeatures, parameters: Parameters, block: Candidates, page_ids: Indices
) -> list[bytes]:
    prior = block.prior
    outputs = network.run_forward(parameters, block.features.T.clip(*parameters["feature_bounds"]))[1]
    ranks = np.arange(prior.nnz) - prior.indptr[get_row_indices(prior)]
    is_scored = ranks < network.SCORED_TARGET_COUNT
    scored = filter_entries(prior, is_scored)
    contributions = (SIGNAL_GROUPS * parameters["mix"]) @ block.signals.compress(is_scored, axis=1)
    mix = contributions.sum(axis=0)
    scores = np.log(mix)[:, None] + outputs.compress(is_scored, axis=0)[:, : codec.COLUMN_COUNT]
    rows = get_row_indices(scored)
    sources = block.sources[rows]
    steps, shared_visits = block.counts["next"][is_scored], block.counts["direct"][is_scored]
    source_visits = site.visit_counts[sources]
    _reset_drifted_scores(scores, scored, site.drifted[block.sources] | _find_outlier_rows(parameters, block))
    is_promoted = scored.indices == site.promoted_pages[sources]
    _promote_new_pages(scores, scored, is_promoted, _is_frequent(shared_visits, source_visits, STRONG_SHARE))
    shares = contributions / mix
    is_by_content = shares[codec.SIGNALS.index("similar")] > 0.5
    strong_matches = SparseLookup(scored).align_values(site.strong_matches[block.sources])
    reason_masks = {
        "next": _is_frequent(steps, site.next[block.sources].sum(axis=1)[rows], FREQUENT_SHARE),
        "together": _is_frequent(shared_visits, source_visits, FREQUENT_SHARE),
        "similar": is_by_content & (strong_matches > 0),
        "more": is_by_content,
        "popular": shares[codec.SIGNALS.index("popular")] > 0.5,
    }
    reasons = np.select(
        list(reason_masks.values()),
        list(map(codec.REASONS.index, reason_masks)),
        codec.REASONS.index("related"),
    )

    kept, in_head = _select_head(scored, scores, ranks[is_scored]), is_scored.copy()
    head, in_head[is_scored] = filter_entries(scored, kept), kept
    order = np.argsort(2 * get_row_indices(prior) + ~in_head, kind="stable")
    trigram_starts, previous_ids, head_indices, lifts = _select_trigrams(
        site, parameters, block.sources, head, page_ids
    )
    sections = [
        _split_rows(page_ids[prior.indices[order]].astype(np.int32), prior.indptr),
        _split_rows(previous_ids.astype(np.int32), trigram_starts),
        _split_rows(_quantize_boosts(outputs[:, codec.COLUMN_COUNT])[order], prior.indptr),
        _split_rows(_quantize_boosts(outputs[:, codec.COLUMN_COUNT + 1])[order], prior.indptr),
        _split_rows(_quantize_values(scores[kept] * codec.SCORE_SCALE + codec.SCORE_OFFSET), head.indptr),
        _split_rows(_quantize_values(head_indices), trigram_starts),
        _split_rows(_quantize_boosts(lifts), trigram_starts),
        _split_rows(_quantize_values(reasons[kept]), head.indptr),
        _split_rows(_quantize_values(100 * shares.T[kept]), head.indptr),
    ]
    tables = _quantize_boosts(
        np.stack([parameters[name] for name in ("decay", "discount", "scale")])
    ).tobytes()
    return [
        b"".join((codec.HEADER.pack(len(row[0]) // 4, len(row[1]) // 4), tables, *row)) if row[0] else b""
        for row in zip(*sections, strict=True)
    ]


def _select_head(scored: Matrix, scores: Floats, ranks: Indices) -> NDArray[np.bool_]:
    """Return a mask of the head. The first CARRYOVER_SIZE targets are always in it: later pages use them."""
    total_scores = np.exp(scores[:, : codec.REVISIT_COLUMN]).sum(axis=1)
    priorities = np.where(ranks < codec.CARRYOVER_SIZE, np.inf, total_scores)
    kept = np.zeros(scored.nnz, np.bool_)
    kept[select_top_entries(scored, priorities, codec.HEAD_SIZE)[0]] = True
    return kept


def _is_frequent(counts: Floats, totals: Floats, min_share: float) -> NDArray[np.bool_]:
    return np.asarray(counts >= np.maximum(MIN_FREQUENT_COUNT, min_share * totals))


def _find_outlier_rows(parameters: Parameters, block: Candidates) -> NDArray[np.bool_]:
    """Return a mask of the sources whose top pair is far outside the network's training range.

    A surge since the fit causes that, and the network's extrapolation is arbitrary.
    """
    lower, upper = parameters["feature_bounds"]
    is_outlier = np.diff(block.prior.indptr) > 0
    features = block.features[:, block.prior.indptr[:-1][is_outlier]].T
    excess = np.maximum(lower - features, features - upper)
    is_outlier[is_outlier] = ((excess > OUTLIER_MARGIN * (upper - lower)) & (upper > lower)).any(axis=1)
    return is_outlier


def _reset_drifted_scores(scores: Floats, scored: Matrix, drifted: NDArray[np.bool_]) -> None:
    """Rank drifted rows by the prior, on the same scale: the network was trained on stationary pages."""
    for row in np.flatnonzero(drifted & (np.diff(scored.indptr) > 0)):
        span = slice(scored.indptr[row], scored.indptr[row + 1])
        scores[span] = scores[span].max(axis=0) + np.log(scored.data[span] / scored.data[span].max())[:, None]


def _promote_new_pages(
    scores: Floats, scored: Matrix, is_promoted: NDArray[np.bool_], is_strong: NDArray[np.bool_]
) -> None:
    """Raise each promoted pair's scores to PROMOTED_RANK, in place."""
    for pair in np.flatnonzero(is_promoted):
        next_row = np.searchsorted(scored.indptr, pair, "right")
        others = np.setdiff1d(np.arange(scored.indptr[next_row - 1], scored.indptr[next_row]), pair)
        if len(others) >= PROMOTED_RANK:
            descending, margin = -np.sort(-scores[others], axis=0), 1 / codec.SCORE_SCALE
            ceiling = scores[others[is_strong[others]]].min(axis=0, initial=np.inf) - margin
            scores[pair] = np.minimum(
                np.maximum(scores[pair], descending[PROMOTED_RANK - 1] + margin), ceiling
            )
            if len(others) >= MAX_PROMOTED_RANK:
                scores[pair] = np.maximum(scores[pair], descending[MAX_PROMOTED_RANK - 1] + margin)


def _select_trigrams(
    site: SiteFeatures, parameters: Parameters, sources: Indices, head: Matrix, page_ids: Indices
) -> tuple[Indices, Indices, Indices, NDArray[Any]]:
    """Return the row starts, previous page ids, head indices and boosts of the trigrams to store."""
    trigrams, size = site.trigrams[sources], head.shape[1]
    entries = SparseLookup(head).find_entries(get_row_indices(trigrams), trigrams.indices % size)
    trigrams, entries = filter_entries(trigrams, entries != head.nnz), entries[entries != head.nnz]
    lifts = network.compute_log_lifts(trigrams.data, head.data[entries]) @ parameters["pairs"]
    # A hub keeps the trigrams with the largest effect on the most steps.
    indexed = csr_array((lifts, np.arange(len(lifts)), trigrams.indptr), (len(sources), len(lifts) + 1))
    kept, starts = select_top_entries(indexed, trigrams.data * np.sqrt(abs(lifts)), MAX_TRIGRAMS)
    rows, previous_ids = get_row_indices(trigrams)[kept], page_ids[trigrams.indices[kept] // size]
    order = np.argsort(rows.astype(np.int64) << 32 | previous_ids, kind="stable")
    return starts, previous_ids[order], entries[kept[order]] - head.indptr[rows], lifts[kept[order]]


def _quantize_values(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(np.rint(np.clip(values, 0, 255)), np.uint8)


def _quantize_boosts(values: NDArray[Any]) -> NDArray[np.uint8]:
    return _quantize_values(values * codec.BOOST_SCALE + codec.BOOST_OFFSET)


def _split_rows(values: NDArray[Any], starts: Indices) -> list[bytes]:
    data, item_size = values.tobytes(), values.itemsize * int(np.prod(values.shape[1:]))
    return [data[start:end] for start, end in pairwise((starts * item_size).tolist())]
