"""The stage that builds the lists of the `similar`, `bought_together` and `trending` strategies."""

import time
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.analytics import traffic
from recommender.digests import compute_digest
from recommender.mining import baskets, content, trending
from recommender.mining.sparse import Indices, Matrix, concatenate_ranges, select_top_entries
from recommender.mining.visits import GAP
from recommender.models.analytics import TrafficTotal
from recommender.models.orders import Order
from recommender.models.runs import RecommendationList
from recommender.pipeline.context import RunContext
from recommender.pipeline.list_storage import build_rows, split_bytes, write_lists
from recommender.pipeline.planning import SitePlan
from recommender.pipeline.snapshot import Snapshot
from recommender.pipeline.stages.preparation import PreparedSite
from recommender.ranking.scored_lists import LIST_REASONS, get_site_list_id
from recommender.time_units import DAY

MAX_TRENDING_PAGES = 500
Kind = RecommendationList.Kind


def build_strategy_lists(context: RunContext, site: SitePlan) -> None:
    snapshot, site_id = context.store.get(site.snapshot), get_site_list_id(site.name)
    page_ids = snapshot.page_index.ids
    # Under the site's id, these kinds store a digest of their inputs, so that a run can skip them.
    site_lists = {Kind.TRENDING: _build_trending_list(snapshot)}
    for kind, build_lists, inputs in (
        (Kind.SIMILAR, partial(_build_similar_lists, context, site, snapshot), None),
        (Kind.BASKET, partial(_build_basket_lists, snapshot), Order.objects.get_version()),
    ):
        site_lists[kind] = compute_digest(snapshot.digest, inputs).to_bytes(8, signed=True)
        stored = RecommendationList.objects.load_lists(context.run_id, kind, [site_id])
        if site.checkpoint is None or stored.get(site_id) != site_lists[kind]:
            write_lists(context.run_id, context.lease, build_rows(kind, page_ids, build_lists()))
    rows = [row for kind, data in site_lists.items() for row in build_rows(kind, np.array([site_id]), [data])]
    write_lists(context.run_id, context.lease, rows)


def _pack_lists(
    starts: Indices, target_ids: Indices, scores: NDArray[np.floating], reasons: Indices | int
) -> list[bytes]:
    """Pack in the layout of `ScoredList`. List `i` has the entries from `starts[i]` to `starts[i + 1]`."""
    entries = np.empty(len(target_ids), [("target", "<i4"), ("score", "<f4"), ("reason", "u1")])
    entries["target"], entries["score"], entries["reason"] = target_ids, scores, reasons
    return split_bytes(entries, entries.dtype, starts)


def _build_similar_lists(context: RunContext, site: SitePlan, snapshot: Snapshot) -> list[bytes]:
    (prepared,), page_ids = context.get_results(PreparedSite, site), snapshot.page_index.ids
    similarities = context.store.get(prepared.content.content).similarities
    if similarities is None:
        return [b""] * len(page_ids)
    ranked, starts = select_top_entries(similarities, similarities.data)
    target_ids = page_ids[similarities.indices[ranked]]
    scores = similarities.data[ranked]
    reasons = np.where(scores >= content.MIN_STRONG_SIMILARITY, *map(LIST_REASONS.index, ("similar", "more")))
    return _pack_lists(starts, target_ids, scores, reasons)


def _build_basket_lists(snapshot: Snapshot) -> list[bytes]:
    """Mine by translation group, then give each page its group's rules, with targets in its own language."""
    groups, languages = snapshot.translation_group, snapshot.language
    rules = baskets.mine_baskets(_load_orders(snapshot))
    lengths = np.diff(rules.starts)[groups]
    entries = concatenate_ranges(rules.starts[groups], lengths)
    translations = np.repeat(np.arange(len(groups))[:, None], languages.max() + 1, axis=1)
    translations[groups, languages] = np.arange(len(groups))
    targets = translations[rules.targets[entries], np.repeat(languages, lengths)]
    reasons = np.where(rules.is_frequent[entries], *map(LIST_REASONS.index, ("bought", "also_bought")))
    starts = np.concatenate([[0], np.cumsum(lengths)])
    return _pack_lists(starts, snapshot.page_index.ids[targets], rules.scores[entries], reasons)


def _load_orders(snapshot: Snapshot) -> Matrix:
    """The order matrix, whose columns are the page indices of the translation groups."""
    rows = sorted(Order.objects.iter_rows("placed_at", "pages", batch_size=20_000), key=lambda row: row[1])
    pages = snapshot.page_index.get_indices(np.frombuffer(b"".join([row[2] for row in rows]), "<i4"))
    order_indices = np.repeat(np.arange(len(rows), dtype=np.int32), [len(row[2]) // 4 for row in rows])
    is_known = pages != GAP
    coordinates = order_indices[is_known], snapshot.translation_group[pages[is_known]]
    shape = len(rows), len(snapshot.page_index)
    return csr_array((np.ones(is_known.sum(), np.float32), coordinates), shape=shape).sign()


def _build_trending_list(snapshot: Snapshot) -> bytes:
    first_day, day_count = traffic.get_first_day(), traffic.BASELINE_DAYS + traffic.RECENT_DAYS
    counts = np.zeros((len(snapshot.page_index), day_count))
    for day in range(day_count):
        rows = TrafficTotal.objects.filter(day=first_day + day).values_list("page", "visits")
        page_ids, visit_counts = np.array(list(rows), np.int32).reshape(-1, 2).T
        pages = snapshot.page_index.get_indices(page_ids)
        np.add.at(counts[:, day], pages[pages != GAP], visit_counts[pages != GAP])
    baseline, recent = np.hsplit(counts, [traffic.BASELINE_DAYS])
    recent_days = traffic.RECENT_DAYS - 1 + time.time() % DAY / DAY
    ranked, ratios = trending.find_trending_pages(recent.sum(axis=1), baseline, recent_days)
    starts = np.array([0, min(len(ranked), MAX_TRENDING_PAGES)])
    return _pack_lists(starts, snapshot.page_index.ids[ranked], ratios, LIST_REASONS.index("trending"))[0]
