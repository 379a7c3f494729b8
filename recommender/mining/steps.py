"""The steps that the blend learns from, including those that skip index pages."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recommender.mining.cooccurrence import get_visit_indices, mark_first_views
from recommender.mining.sparse import Indices
from recommender.mining.visits import GAP, Visits

MAX_STEPS_PER_VISIT = 50
"""Limits the influence of one long visit, such as a scraper's, on a fit."""


class Steps(NamedTuple):
    """Parallel arrays of view indices."""

    source_views: Indices
    target_views: Indices


def find_skipping_steps(visits: Visits, is_item: NDArray[np.bool_], is_target: NDArray[np.bool_]) -> Steps:
    """Return the steps from a view to its visit's next item, where only non-items lie between them.

    In product → category → product, the second product is what the first one's list should have shown.
    A gap is never skipped. `is_item` is (page_count,) and `is_target` is (views,).
    """
    pages = visits.pages
    is_stop = is_item[pages] | (pages == GAP)
    stops = np.flatnonzero(is_stop)
    sources = np.flatnonzero(~is_stop[1 : stops.max(initial=0)])
    targets = stops[np.searchsorted(stops, sources + 1)]
    visit_indices = get_visit_indices(visits)
    is_step = (
        (visit_indices[sources] == visit_indices[targets]) & (pages[sources] != GAP) & is_target[targets]
    )
    return Steps(sources[is_step], targets[is_step])


def find_target_views(visits: Visits, max_per_visit: int = MAX_STEPS_PER_VISIT) -> Indices:
    """Return the views whose page could have been recommended on the preceding view."""
    positions = np.arange(len(visits.pages)) - visits.starts[get_visit_indices(visits)]
    return np.flatnonzero(mark_first_views(visits) & (positions > 0) & (positions <= max_per_visit))


def find_training_steps(
    visits: Visits, is_item: NDArray[np.bool_], max_per_visit: int = MAX_STEPS_PER_VISIT
) -> Steps:
    """Return the adjacent and the skipping steps to `find_target_views`, in order of their source views."""
    targets = find_target_views(visits, max_per_visit)
    skips = find_skipping_steps(visits, is_item, np.isin(np.arange(len(visits.pages)), targets, kind="table"))
    source_views, target_views = np.r_[targets - 1, skips.source_views], np.r_[targets, skips.target_views]
    order = np.argsort(source_views, kind="stable")
    return Steps(source_views[order], target_views[order])


def get_history_lengths(visits: Visits, views: Indices) -> Indices:
    return views + 1 - visits.starts[np.searchsorted(visits.starts, views, "right") - 1]


def get_histories(visits: Visits, views: Indices, length: int) -> Indices:
    """Return (views, length) pages, from each view back to the start of its visit, padded with GAP."""
    distances = np.arange(length)
    pages = visits.pages[np.maximum(views[:, None] - distances, 0)]
    return np.where(distances < get_history_lengths(visits, views)[:, None], pages, GAP)
