"""Measure each ranking's accuracy on a site's newest visits, or on a test file. Writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import groupby, product
from operator import itemgetter
from typing import Any

from threadpoolctl import threadpool_limits

from recommender.conf import Config, get_config
from recommender.mining import blend, evaluation
from recommender.mining.cooccurrence import count_cooccurrences
from recommender.mining.features import MAX_RECENT_VISITS, SiteMetadata, build_site_features
from recommender.mining.sparse import map_threaded, sum_sparse
from recommender.mining.steps import find_target_views
from recommender.mining.visits import Visits
from recommender.models.pages import Host
from recommender.pipeline import periods, planning, snapshot
from recommender.pipeline.loading import load_newest_visits
from recommender.progress import create_progress_bar
from recommender.url_normalization import normalize_host, resolve_site

MAX_VISITS = 1_000_000
"""Limit on the stored visits that are read, newest first."""
TEST_SHARE, MAX_TEST_VISITS = 0.2, 5000
BATCH_SIZE = 100_000
METRIC_LABELS = {
    "hit_rate": "hit rate",
    "mrr": "MRR",
    "offered": "offered in the visit",
    "unlinked_hit_rate": "hit rate, unlinked",
}

type Report = dict[str, Any]
"""The output of `recommender_evaluate --json`."""


class InsufficientDataError(Exception):
    pass


@dataclass(frozen=True)
class Split:
    train: Visits
    test: Visits
    site: SiteMetadata
    is_unlinked: Callable[[int, int], bool] | None = None
    """Whether the catalogue knows that a source page has no link to a target."""


def split_stored_visits(host: str) -> Split:
    """Load a site's visits as a run does, and hold out the newest as the test set."""
    site = resolve_site(normalize_host(host), dict(Host.objects.values_list("name", "site")))
    if site is None or (pages := snapshot.take_snapshots().get(site)) is None:
        raise InsufficientDataError("The site has no page that may be shown. Run recommender_mine first.")
    site_periods = periods.list_periods().get(site, [])
    visits = pages.page_index.index_visits(load_newest_visits(site, site_periods, MAX_VISITS))
    content = snapshot.read_content(site, pages)
    cut = len(visits) - min(round(len(visits) * TEST_SHARE), MAX_TEST_VISITS)
    day_count = len({period.day for period in site_periods})

    @cache
    def is_unlinked(source: int, target: int) -> bool:
        return bool(
            content.is_crawled[source] and pages.eligible[target] and not content.links[source, target]
        )

    return Split(visits[:cut], visits[cut:], pages.build_metadata(content, day_count), is_unlinked)


def evaluate_rankings(split: Split, link_count: int) -> Report:
    """Evaluate each ranking without damping, then with DAMPING_PAGES, or its default if that is 0."""
    train, test, site, thresholds = split.train, split.test, split.site, planning.get_rule_thresholds()
    for purpose, visits in ("learn from", train), ("test on", test):
        if not len(find_target_views(visits)):
            raise InsufficientDataError(f"There is no visit of two or more pages to {purpose}.")
    damping_values, results = (0, get_config().DAMPING_PAGES or Config().DAMPING_PAGES), []
    # BLAS threads slow down the blend's small matrix products.
    with threadpool_limits(1, "blas"), create_progress_bar("Learning", 11) as progress_bar:
        batches = (train[start : start + BATCH_SIZE] for start in range(0, len(train), BATCH_SIZE))
        counts, recent = sum_sparse(map_threaded(count_cooccurrences, batches)), train[-MAX_RECENT_VISITS:]
        fit = blend.fit_blend(counts, recent, site, thresholds=thresholds)
        features = build_site_features(counts, recent, site)
        rankings = evaluation.build_baseline_lists(counts, test, thresholds)
        rankings["blend"] = evaluation.build_blend_lists(features, fit.result.model, test)
        sequence_model = evaluation.build_sequence_model(features, fit.sequence) if fit.sequence else None
        visit_counts = counts.cooccurrences.diagonal()
        progress_bar.set_description("Replaying")
        progress_bar.update()
        for damping_pages, (name, lists) in product(damping_values, rankings.items()):
            recommend = evaluation.build_recommender(
                lists, visit_counts, site, link_count, damping_pages, sequence_model
            )
            accuracy = evaluation.replay_visits(recommend, test, site.is_item, split.is_unlinked)
            estimates = {
                metric: getattr(accuracy, metric)._asdict()
                for metric in _select_metrics(accuracy.unlinked_step_count)
            }
            coverage = accuracy.page_count / max(int((site.eligible & site.get_item_mask()).sum()), 1)
            results.append(
                {"ranking": name, "damping_pages": damping_pages, **estimates, "coverage": coverage}
            )
            progress_bar.update()
    sizes = {"train_visits": len(train), "test_visits": len(test), "steps": accuracy.step_count}
    return {**sizes, "unlinked_steps": accuracy.unlinked_step_count, "count": link_count, "results": results}


def _select_metrics(unlinked_step_count: int) -> list[str]:
    return [metric for metric in METRIC_LABELS if unlinked_step_count or metric != "unlinked_hit_rate"]


def format_report(report: Report) -> str:
    metrics = _select_metrics(report["unlinked_steps"])
    summary = "Learnt from {train_visits:,} visits; tested on {steps:,} steps of {test_visits:,} others."
    lines = [
        summary.format(**report),
        f"Lists of {report['count']}. Figures are percentages, with 95% intervals.",
    ]
    if report["unlinked_steps"]:
        lines.append(
            "{unlinked_steps:,} steps are unlinked: the page has no link to the next one.".format(**report)
        )
    for damping_pages, results in groupby(report["results"], itemgetter("damping_pages")):
        title = f"Damping, K = {damping_pages}" if damping_pages else "No damping"
        lines += [
            "",
            f"{title:<18}" + "".join(f"{METRIC_LABELS[metric]:<22}" for metric in metrics) + "coverage",
        ]
        for result in results:
            cells = (
                "{:5.1f} ({:.1f}-{:.1f})".format(*(100 * value for value in result[metric].values()))
                for metric in metrics
            )
            row = "".join(f"{cell:<22}" for cell in cells)
            lines.append(f"{result['ranking']:<17}{row}{100 * result['coverage']:6.1f}")
    return "\n".join(lines)
