"""The stages before ranking: count visits, then sum the counts and derive the site-wide values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recommender.mining import rules, trails
from recommender.mining.features import SiteFeatures
from recommender.mining.sparse import Indices, Matrix, sum_sparse
from recommender.mining.visits import Visits
from recommender.pipeline import learning, trail_walks
from recommender.pipeline.artifacts import Artifact, ArtifactStore
from recommender.pipeline.checkpoints import (
    ContentCheckpoint,
    CountCheckpoint,
    CountedPages,
    FitCheckpoint,
    PageState,
)
from recommender.pipeline.context import RunContext, SiteResult
from recommender.pipeline.counting import CountBatch, Totals, count_difference, count_totals
from recommender.pipeline.loading import MAX_PAGE_ID
from recommender.pipeline.periods import count_visits
from recommender.pipeline.planning import Plan, SitePlan
from recommender.pipeline.snapshot import read_content


@dataclass(frozen=True)
class CountResult(SiteResult):
    difference: Artifact[Totals]


@dataclass(frozen=True)
class SiteGraph:
    """The site-wide arrays from which each page's lists are built."""

    direct: Matrix
    outgoing_steps: Matrix
    incoming_steps: Matrix
    onward_trails: Matrix
    visit_counts: Indices
    stored_visits: Matrix
    traffic: Matrix
    is_stale: NDArray[np.bool_]
    """(page_count,) whether to rebuild the page's blend list even if the fit is unchanged."""


@dataclass(frozen=True)
class PreparedSite(SiteResult):
    graph: Artifact[SiteGraph]
    features: Artifact[SiteFeatures]
    trail_set: Artifact[trails.TrailSet]
    walk_counts: Artifact[trail_walks.WalkCounts]
    fit: Artifact[FitCheckpoint]
    counts: CountCheckpoint
    content: ContentCheckpoint
    pages: Artifact[PageState]
    statistics: dict[str, int]


def list_count_blocks(plan: Plan) -> list[tuple[SitePlan, CountBatch]]:
    return [(site, batch) for site in plan.sites for batch in site.count_batches]


def count_block(context: RunContext, block: tuple[SitePlan, CountBatch]) -> CountResult:
    site, batch = block
    change = context.store.get(site.index_change)
    difference = count_difference(site.name, batch, change, context.report_progress)
    return CountResult(site.name, context.store.put(difference))


def prepare_site(context: RunContext, site: SitePlan) -> PreparedSite:
    store, previous, thresholds = context.store, site.checkpoint, context.plan.rule_thresholds
    snapshot, content_checkpoint = store.get(site.snapshot), _update_content(site, store)
    content = store.get(content_checkpoint.content)
    blend_inputs = learning.load_blend_inputs(site, snapshot, content)
    totals = sum_sparse(_iter_totals(context, site))
    counts = totals.counts
    context.report_progress(0.1)

    # The fit uses one core for long, so the stages up to the blend's lists run meanwhile.
    previous_fit = store.get(previous.fit) if previous else None
    fit = context.executor.submit(blend_inputs.update_fit, previous_fit, counts, thresholds)
    features = context.executor.submit(blend_inputs.build_features, counts)
    direct = rules.compute_direct_rules(counts.cooccurrences, counts.visit_count, thresholds)
    trail_set = trails.mine_incremental_step(counts.steps, context.plan.trail_thresholds)
    trail_ids: list[Indices] = [snapshot.page_index.ids[group.pages] for group in trail_set.by_length]
    walk_counts = _count_walks(site, store, trail_ids)
    if previous and not site.should_store_totals:
        count_checkpoint = previous.counts
    else:
        counted_pages = store.persist(CountedPages(snapshot.page_index, totals.stored_visits.indices))
        walks = store.persist(trail_walks.StoredWalks.from_counts(trail_ids, walk_counts))
        count_checkpoint = CountCheckpoint(site.periods, counted_pages, store.persist(totals), walks)
    onward_trails = trails.select_onward_trails(trail_set, len(snapshot.page_index))
    incoming_steps, pages = counts.steps.T.tocsr(), PageState(snapshot, counts.cooccurrences.diagonal())
    previous_pages = store.pop(previous.pages) if previous else None
    is_stale = learning.find_stale_pages(pages, previous_pages, direct, content, context.run_id)
    graph = SiteGraph(
        direct,
        counts.steps,
        incoming_steps,
        onward_trails,
        pages.visit_counts,
        totals.stored_visits,
        totals.traffic,
        is_stale,
    )
    return PreparedSite(
        site.name,
        store.put(graph),
        store.put(features),
        store.put(trail_set),
        store.put(walk_counts),
        store.put(fit),
        count_checkpoint,
        content_checkpoint,
        store.persist(pages),
        statistics={
            "visits": counts.visit_count,
            "visits_read": site.read_visit_count,
            "pages": len(snapshot.page_index),
            "direct_rules": direct.nnz,
            "links": counts.steps.nnz,
            "trails": sum(len(group.pages) for group in trail_set.by_length),
        },
    )


def _count_walks(site: SitePlan, store: ArtifactStore, trail_ids: list[Indices]) -> trail_walks.WalkCounts:
    page_index = store.get(site.snapshot).page_index
    is_small = count_visits(site.periods) <= trail_walks.MAX_RECOUNTED_VISITS
    if is_small or site.should_store_totals or not site.checkpoint:
        return trail_walks.count_stored_walks(site.name, site.periods, page_index, trail_ids)
    # Any batch but "add" would have set `should_store_totals`.
    periods = [period for batch in site.count_batches for period in batch.periods]
    added = trail_walks.count_stored_walks(site.name, periods, page_index, trail_ids)
    return store.pop(site.checkpoint.counts.walks).add_counts(trail_ids, added)


def _update_content(site: SitePlan, store: ArtifactStore) -> ContentCheckpoint:
    snapshot = store.get(site.snapshot)
    if site.checkpoint and site.checkpoint.content.snapshot_digest == snapshot.digest:
        return site.checkpoint.content
    return ContentCheckpoint(snapshot.digest, store.persist(read_content(site.name, snapshot)))


def _iter_totals(context: RunContext, site: SitePlan) -> Iterator[Totals]:
    change = context.store.get(site.index_change)
    if site.checkpoint and site.stored_counts_apply:
        yield change.reindex_totals(context.store.pop(site.checkpoint.counts.totals))
    elif not site.periods:
        yield count_totals(Visits.from_lists([], MAX_PAGE_ID), change.new)
    for result in context.get_results(CountResult, site):
        yield context.store.pop(result.difference)
