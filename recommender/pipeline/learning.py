"""Decide when to refit the blend, and which pages' blend lists to rebuild.

Rules are exact in every run. Blend lists cost ten times as much and are estimates, so between fits a page
keeps its list until its inputs change.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from recommender.mining import blend, features, rules
from recommender.mining.cooccurrence import Counts
from recommender.mining.sparse import Indices, Matrix
from recommender.mining.visits import GAP, Visits
from recommender.pipeline.checkpoints import FitCheckpoint, PageState
from recommender.pipeline.loading import load_newest_visits
from recommender.pipeline.periods import Period, compute_turnover, count_visits
from recommender.pipeline.planning import SitePlan
from recommender.pipeline.snapshot import SiteContent, Snapshot

REFIT_FRACTION = 0.2
"""The blend is refitted once this fraction of the visits or of the pages has changed."""
STALE_FRACTION = 0.05
"""A page's list is rebuilt when its visit count has changed by this fraction since the last run."""
ALWAYS_REBUILT_COUNT = 2000
"""The lists of this many of the most visited pages are rebuilt in every run."""
ROTATION_RUNS = 24
"""Every other list is rebuilt once in this many runs."""


@dataclass(frozen=True)
class BlendInputs:
    """One site's inputs to the blend, apart from the counts. No method queries, so threads may call them."""

    periods: list[Period]
    page_ids: Indices
    recent_visits: Visits
    metadata: features.SiteMetadata

    def update_fit(
        self, previous: FitCheckpoint | None, counts: Counts, thresholds: rules.Thresholds
    ) -> FitCheckpoint:
        """Return a new fit if one is due, or else `previous` itself."""
        if previous and not self._is_outdated(previous, counts):
            return previous
        model = previous.result.model if previous else None
        fit = blend.fit_blend(counts, self.recent_visits, self.metadata, model, thresholds)
        sequence = fit.sequence and replace(fit.sequence, page_ids=self.page_ids[fit.sequence.page_ids + GAP])
        return FitCheckpoint(fit.result, self.periods, counts.visit_count, len(self.page_ids), sequence)

    def build_features(self, counts: Counts) -> features.SiteFeatures:
        return features.build_site_features(counts, self.recent_visits, self.metadata)

    def _is_outdated(self, fit: FitCheckpoint, counts: Counts) -> bool:
        sizes = counts.visit_count, self.recent_visits.page_count
        return (
            not fit.result.steps
            or compute_turnover(fit.periods, self.periods) > REFIT_FRACTION * count_visits(fit.periods)
            or not np.allclose(sizes, (fit.visit_count, fit.page_count), rtol=REFIT_FRACTION)
        )


def load_blend_inputs(site: SitePlan, snapshot: Snapshot, content: SiteContent) -> BlendInputs:
    stored = load_newest_visits(site.name, site.periods, features.MAX_RECENT_VISITS)
    day_count = len({period.day for period in site.periods})
    metadata = snapshot.build_metadata(content, day_count)
    return BlendInputs(
        site.periods, snapshot.page_index.ids, snapshot.page_index.index_visits(stored), metadata
    )


def find_stale_pages(
    current: PageState, previous: PageState | None, direct: Matrix, content: SiteContent, run_id: int
) -> NDArray[np.bool_]:
    """Return a (page_count,) mask of the blend lists to rebuild: all of them if `previous` is None."""
    ids, visit_counts = current.snapshot.page_index.ids, current.visit_counts
    if previous is None:
        return np.ones(len(ids), np.bool_)
    previous_ids = previous.snapshot.page_index.ids
    positions = np.searchsorted(previous_ids[:-1], ids)
    is_known = previous_ids[positions] == ids
    if (is_known & (previous.snapshot.language[positions] != current.snapshot.language)).any():
        return np.ones(len(ids), np.bool_)
    is_edited = ~is_known | (previous.snapshot.page_digests[positions] != current.snapshot.page_digests)
    is_stale: NDArray[np.bool_] = is_edited | (direct @ is_edited > 0)
    if content.similarities is not None:
        is_stale |= content.similarities @ is_edited > 0
    is_stale |= abs(visit_counts - previous.visit_counts[positions]) > STALE_FRACTION * visit_counts
    is_stale |= ids % ROTATION_RUNS == run_id % ROTATION_RUNS
    is_stale[np.argsort(-visit_counts, kind="stable")[:ALWAYS_REBUILT_COUNT]] = True
    return is_stale
