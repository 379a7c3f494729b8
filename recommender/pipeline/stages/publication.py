"""The last stage: store the trails, then switch generation in one small transaction."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, astuple

import numpy as np
from django.utils import timezone

from recommender import database
from recommender.mining import trails
from recommender.models.runs import RecommendationList, Run, SiteRun, Trail
from recommender.models.state import State
from recommender.pipeline import link_audit, retention
from recommender.pipeline.checkpoints import Checkpoint, encode_checkpoint
from recommender.pipeline.context import RunContext
from recommender.pipeline.list_storage import write_lists
from recommender.pipeline.planning import Plan, SitePlan
from recommender.pipeline.stages.preparation import PreparedSite
from recommender.pipeline.stages.ranking import RankResult, get_max_transitive
from recommender.pipeline.trail_walks import UNCOUNTED
from recommender.url_normalization import MAIN_SITE

STATISTICS = (
    *("visits", "visits_read", "pages", "direct_rules", "max_T", "indirect_pairs", "indirect_rules"),
    *("complex_rules", "stored_rules", "links", "trails", "blend_lists_made", "lists_written"),
)
TRAIL_COLUMNS = (
    "generation",
    "site",
    "links",
    "pages",
    "confidence",
    "support",
    "expected_count",
    "walk_count",
)
TRAIL_BATCH_SIZE = 10_000


def publish_run(context: RunContext, plan: Plan) -> None:
    prepared_sites = context.get_results(PreparedSite)
    sites = list(zip(plan.sites, prepared_sites, strict=True))
    if not plan.has_same_pages:
        _clear_withdrawn_lists(context)
    # An earlier attempt at this job may have written some trails.
    retention.delete_in_batches(Trail.objects.filter(generation=context.run_id), context.lease)
    for site, prepared in sites:
        _store_trails(context, site, prepared)

    site_runs = [_build_site_run(context, site, prepared) for site, prepared in sites]
    statistics = Counter(dict.fromkeys(STATISTICS, 0))
    for prepared in prepared_sites:
        statistics.update(prepared.statistics)
    for ranked in context.get_results(RankResult):
        statistics.update(ranked.statistics)
    statistics["max_T"] = max((site_run.max_transitive for site_run in site_runs), default=0)
    notice = " ".join(_iter_notices(context))
    timings = {stage: sum(job.seconds for job in jobs) for stage, jobs in context.results.items()}
    timings = {"plan": plan.planning_seconds, **timings, "publish": context.job_seconds}
    with context.lease.transaction():
        Run.objects.filter(pk=context.run_id).update(
            finished=timezone.now(),
            stage="",
            progress=1,
            counts=statistics,
            timings={stage: round(seconds, 3) for stage, seconds in timings.items()},
            fit=next((site_run.fit for site_run in site_runs if site_run.site == MAIN_SITE), {}),
            notice=notice,
        )
        SiteRun.objects.bulk_create(site_runs)
        State.invalidate_caches(generation=context.run_id)


def _clear_withdrawn_lists(context: RunContext) -> None:
    """Write empty lists for the pages that are no longer recommendable."""
    withdrawn_ids = set(
        RecommendationList.objects.filter(page__gt=0).values_list("page", flat=True).distinct()
    )
    for site in context.plan.sites:
        withdrawn_ids.difference_update(context.store.get(site.snapshot).page_index.ids.tolist())
    rows = [(page_id, kind, 0, b"") for kind in RecommendationList.Kind.values for page_id in withdrawn_ids]
    write_lists(context.run_id, context.lease, rows)


def _store_trails(context: RunContext, site: SitePlan, prepared: PreparedSite) -> None:
    ids = context.store.get(site.snapshot).page_index.ids
    groups = context.store.get(prepared.trail_set).by_length
    for group, walk_counts in zip(groups, context.store.get(prepared.walk_counts), strict=True):
        template, prefix = " %d" * (group.link_count + 1) + " ", (context.run_id, site.name, group.link_count)
        nullable_counts = np.ma.masked_equal(walk_counts, UNCOUNTED)
        columns = (ids[group.pages], group.confidence, group.support, group.expected_count, nullable_counts)
        for start in range(0, len(group.pages), TRAIL_BATCH_SIZE):
            batch = zip(
                *(column[start : start + TRAIL_BATCH_SIZE].tolist() for column in columns), strict=True
            )
            rows = [(*prefix, template % tuple(page_ids), *measures) for page_ids, *measures in batch]
            with context.lease.transaction():
                database.insert_rows(Trail, TRAIL_COLUMNS, rows)


def _build_site_run(context: RunContext, site: SitePlan, prepared: PreparedSite) -> SiteRun:
    visits_by_day = Counter[int]()
    for period in site.periods:
        visits_by_day[period.day] += period.visit_count
    candidates = link_audit.select_strongest_rules(
        rule for ranked in context.get_results(RankResult, site) for rule in ranked.unlinked_rules
    )
    steps, snapshot = context.store.get(prepared.graph).outgoing_steps, context.store.get(site.snapshot)
    unlinked_rules = link_audit.select_forward_rules(candidates, steps, snapshot.page_index)
    fit = context.store.get(prepared.fit)
    checkpoint = Checkpoint(prepared.counts, prepared.content, context.store.persist(fit), prepared.pages)
    return SiteRun(
        run_id=context.run_id,
        site=site.name,
        max_transitive=get_max_transitive(context, site),
        fit=asdict(fit.result),
        days=list(visits_by_day.items()),
        unlinked=[astuple(rule)[1:] for rule in unlinked_rules],
        checkpoint=encode_checkpoint(checkpoint),
    )


def _iter_notices(context: RunContext) -> Iterator[str]:
    for prepared in context.get_results(PreparedSite):
        trail_set = context.store.get(prepared.trail_set)
        if not trail_set.is_complete:
            link_count = max((group.link_count for group in trail_set.by_length), default=1)
            yield (
                f"The search for trails on {prepared.site_name or 'the main site'} reached its limit "
                f"({trails.MAX_EXTENSIONS:,} extensions, or {trails.MAX_TOTAL_LINKS:,} links in all), so "
                f"some of {link_count} or more links are missing. The rules are complete. "
                "Raise TRAIL_MIN_CONFIDENCE or TRAIL_MIN_SUPPORT, or lower TRAIL_MAX_LINKS."
            )
