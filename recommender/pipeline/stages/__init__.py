"""The stages of a run, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from threadpoolctl import ThreadpoolController

from recommender.pipeline.context import JobResult, RunContext, SiteResult
from recommender.pipeline.planning import Plan
from recommender.pipeline.stages import page_traffic, preparation, publication, ranking, strategies

_BLAS = ThreadpoolController().select(user_api="blas")


@dataclass(frozen=True)
class Stage[Block]:
    list_blocks: Callable[[Plan], Sequence[Block]]
    """Each block is one job. The jobs of a stage may run in parallel, and a job may run twice."""
    execute: Callable[[RunContext, Block], SiteResult | None]
    cost: float
    """The approximate relative duration, for the progress bar."""


STAGES: dict[str, Stage[Any]] = {
    "count": Stage(preparation.list_count_blocks, preparation.count_block, cost=4),
    "prepare": Stage(lambda plan: plan.sites, preparation.prepare_site, cost=3),
    "traffic": Stage(lambda plan: [plan], page_traffic.update_page_traffic, cost=1),
    "strategies": Stage(lambda plan: plan.sites, strategies.build_strategy_lists, cost=1),
    "transitive": Stage(ranking.list_source_blocks, ranking.find_max_transitive, cost=1),
    "rank": Stage(ranking.list_source_blocks, ranking.rank_sources, cost=12),
    "publish": Stage(lambda plan: [plan], publication.publish_run, cost=1),
}


def count_jobs(plan: Plan, stage_name: str) -> int:
    return len(STAGES[stage_name].list_blocks(plan))


def execute_job(context: RunContext, stage_name: str, block_index: int) -> JobResult:
    stage, costs = STAGES[stage_name], [stage.cost for stage in STAGES.values()]
    blocks = stage.list_blocks(context.plan)
    job_cost = stage.cost / len(blocks)
    start = sum(costs[: list(STAGES).index(stage_name)]) + job_cost * block_index
    context.start_job(stage_name, (start / sum(costs), (start + job_cost) / sum(costs)))
    # BLAS's threads spin while they wait, which doubles a run's CPU time on a busy host.
    with _BLAS.limit(limits=1):
        return JobResult(stage.execute(context, blocks[block_index]), context.job_seconds)


def execute_stages(context: RunContext) -> None:
    """Run every job in this process."""
    try:
        # The executor also needs the limit between jobs.
        with _BLAS.limit(limits=1):
            for name in STAGES:
                indices = range(count_jobs(context.plan, name))
                context.results[name] = [execute_job(context, name, index) for index in indices]
    finally:
        context.executor.shutdown(wait=False, cancel_futures=True)
