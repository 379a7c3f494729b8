"""Plan a run from the visits, the catalogue, the settings and the previous run's checkpoints."""

import math
import time
from dataclasses import dataclass

import numpy as np

from recommender.analytics.traffic import get_traffic_version
from recommender.conf import get_config
from recommender.digests import compute_digest
from recommender.mining import rules, trails
from recommender.models.orders import Order
from recommender.models.runs import Run, SiteRun
from recommender.pipeline.artifacts import Artifact, ArtifactStore
from recommender.pipeline.checkpoints import FORMAT_VERSION, Checkpoint, decode_checkpoint
from recommender.pipeline.counting import CountBatch, IndexChange
from recommender.pipeline.periods import (
    Period,
    PeriodDiff,
    batch_periods,
    count_visits,
    diff_periods,
    list_periods,
)
from recommender.pipeline.snapshot import Snapshot, take_snapshots

DISTRIBUTED_BLOCK_COUNT = 8
"""The number of blocks for each site and stage in a distributed run."""
MAX_RECOUNT_FRACTION = 0.05
"""The totals are large, so they are stored again only once a run reads this fraction of the visits."""


@dataclass(frozen=True)
class SitePlan:
    name: str
    snapshot: Artifact[Snapshot]
    periods: list[Period]
    checkpoint: Checkpoint | None
    stored_counts_apply: bool
    index_change: Artifact[IndexChange]
    count_batches: list[CountBatch]

    @property
    def read_visit_count(self) -> int:
        return sum(count_visits(batch.periods) for batch in self.count_batches)

    @property
    def should_store_totals(self) -> bool:
        return (
            not self.stored_counts_apply
            # Expired visits are about to be deleted, and could not be subtracted later.
            or any(batch.operation == "subtract" for batch in self.count_batches)
            or self.read_visit_count > MAX_RECOUNT_FRACTION * count_visits(self.periods)
        )


@dataclass(frozen=True)
class Plan:
    rule_thresholds: rules.Thresholds
    trail_thresholds: trails.Thresholds
    sites: list[SitePlan]
    block_count: int
    has_same_pages: bool
    """Whether every site's snapshot equals the previous run's."""
    planning_seconds: float


def get_rule_thresholds() -> rules.Thresholds:
    config = get_config()
    return rules.Thresholds(
        config.MIN_VISITS,
        config.MIN_SUPPORT,
        config.MIN_CONFIDENCE,
        config.MIN_INDIRECT_CONFIDENCE,
        config.ALPHA,
        config.RULES_PER_PAGE,
    )


class RunInputs:
    """Everything that a run's results depend on."""

    def __init__(self) -> None:
        self.started_at, config = time.monotonic(), get_config()
        # Visits first, so that the snapshots contain the pages of every listed visit.
        periods = list_periods()
        self.snapshots = take_snapshots()
        self.periods = {site: periods.get(site, []) for site in self.snapshots}
        self.visit_count = sum(map(count_visits, self.periods.values()))
        self.snapshot_digests = {site: snapshot.digest for site, snapshot in self.snapshots.items()}
        self.rule_thresholds = get_rule_thresholds()
        self.trail_thresholds = trails.Thresholds(
            config.TRAIL_MIN_CONFIDENCE,
            config.TRAIL_MIN_SUPPORT,
            config.TRAIL_SUPPORT,
            config.TRAIL_MAX_LINKS,
        )
        settings = (FORMAT_VERSION, self.rule_thresholds, self.trail_thresholds)
        strategy_inputs = Order.objects.get_version(), get_traffic_version()
        self.digest = str(
            compute_digest(settings, strategy_inputs, sorted(periods.items()), self.snapshot_digests)
        )


def create_plan(inputs: RunInputs, previous: Run | None, store: ArtifactStore) -> Plan:
    """Without a `previous` run, the plan starts from scratch."""
    stored = SiteRun.objects.load_checkpoints(previous.pk) if previous else {}
    checkpoints = {site: decode_checkpoint(data) for site, data in stored.items()}
    digests = {site: each and each.content.snapshot_digest for site, each in checkpoints.items()}
    block_count = DISTRIBUTED_BLOCK_COUNT if store.is_shared else 1
    return Plan(
        inputs.rule_thresholds,
        inputs.trail_thresholds,
        [_plan_site(site, inputs, checkpoints.get(site), store, block_count) for site in inputs.snapshots],
        block_count,
        has_same_pages=bool(digests) and digests == inputs.snapshot_digests,
        planning_seconds=time.monotonic() - inputs.started_at,
    )


def _plan_site(
    name: str, inputs: RunInputs, checkpoint: Checkpoint | None, store: ArtifactStore, block_count: int
) -> SitePlan:
    periods, snapshot = inputs.periods[name], inputs.snapshots[name]
    change = IndexChange(snapshot.page_index, snapshot.page_index, np.zeros(0, np.int32))
    diff = diff_periods(name, checkpoint.counts.periods, periods) if checkpoint else None
    if checkpoint and diff:
        counted = store.pop(checkpoint.counts.pages)
        change = IndexChange.from_indexes(counted.page_index, snapshot.page_index, counted.stored_ids)

    def split_periods(selected: list[Period]) -> list[list[Period]]:
        return list(batch_periods(selected, math.ceil(count_visits(selected) / block_count)))

    to_count = diff or PeriodDiff(periods, [], [])
    batches = [CountBatch("add", batch) for batch in split_periods(to_count.added)]
    if len(change.changed_ids):
        batches += [CountBatch("recount", batch) for batch in split_periods(to_count.retained)]
    batches += [CountBatch("subtract", batch) for batch in split_periods(to_count.expired)]
    return SitePlan(name, store.put(snapshot), periods, checkpoint, bool(diff), store.put(change), batches)
