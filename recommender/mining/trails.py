"""Borges and Levene's trails, by both of their algorithms.

A link is the index of an entry in the weight matrix, and a trail is a row of links.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.mining.rules import THRESHOLD_TOLERANCE
from recommender.mining.sparse import Indices, Matrix, concatenate_ranges, get_row_indices, split_by_cost

MAX_EXTENSIONS = 30_000_000
"""The limit on attempts to extend a trail by one link."""
MAX_TOTAL_LINKS = 5_000_000
"""The limit on the total length of all trails."""


@dataclass(frozen=True)
class Thresholds:
    min_confidence: float = 0.2
    min_support: float = 1.0
    support_kind: Literal["mean", "minimum"] = "mean"
    max_links: int = 10


@dataclass(frozen=True)
class Trails:
    """The trails of one length."""

    pages: Indices
    """(trails, links + 1)"""
    confidence: NDArray[np.float64]
    support: NDArray[np.float64]
    expected_count: NDArray[np.float64]
    """The steps out of its first page, times its confidence."""
    expected_length: NDArray[np.float64]
    """How many of its links a visitor on its first page is expected to follow."""

    @property
    def link_count(self) -> int:
        return int(self.pages.shape[1]) - 1


@dataclass(frozen=True)
class TrailSet:
    by_length: list[Trails]
    is_complete: bool
    """False when the search stopped at a limit."""


class LinkGraph:
    """The links that a trail may use under some thresholds, ordered by source."""

    def __init__(self, steps: Matrix, thresholds: Thresholds) -> None:
        self.thresholds, self.page_count = thresholds, steps.shape[0]
        self.out_weights = steps.sum(axis=1, dtype=np.int64)
        self.mean_weight = self.out_weights.sum() / max(steps.nnz, 1)
        self.min_confidence = thresholds.min_confidence * THRESHOLD_TOLERANCE
        self.min_weight = thresholds.min_support * self.mean_weight * THRESHOLD_TOLERANCE
        sources = get_row_indices(steps)
        confidence = steps.data / self.out_weights[sources]
        is_usable = confidence >= self.min_confidence
        if thresholds.support_kind == "minimum":
            is_usable &= steps.data >= self.min_weight
        self.source, self.target = sources[is_usable], steps.indices[is_usable]
        self.weight, self.confidence = steps.data[is_usable].astype(np.int64), confidence[is_usable]

    def has_support(self, weights: Indices | int, links: int) -> NDArray[np.bool_] | bool:
        """Return whether trails of `links` links and these total `weights` meet the support threshold.

        Under minimum support all do, because every usable link meets it by itself.
        """
        is_supported: NDArray[np.bool_] | bool = weights >= self.min_weight * links
        return is_supported

    def build_trails(self, links: Indices) -> Trails:
        prefix_confidence, weights = np.cumprod(self.confidence[links], axis=1), self.weight[links]
        weight = weights.min(axis=1) if self.thresholds.support_kind == "minimum" else weights.mean(axis=1)
        pages = np.column_stack([self.source[links[:, 0]], self.target[links]])
        confidence = prefix_confidence[:, -1]
        expected_count = self.out_weights[pages[:, 0]] * confidence
        return Trails(
            pages, confidence, weight / self.mean_weight, expected_count, prefix_confidence.sum(axis=1)
        )


def mine_incremental_step(steps: Matrix, thresholds: Thresholds) -> TrailSet:
    """Algorithm 2: join each trail of n links to those that begin with its last n − 1.

    A trail is identified by its prefix and suffix: the indices, among the trails one link shorter, of
    itself without its last and without its first link. Trails are sorted by prefix, which is the join key.
    At a limit, the result has all shorter trails and the most confident of the next length.
    """
    graph = LinkGraph(steps, thresholds)
    prefix, suffix, shorter_count = graph.source, graph.target, graph.page_count
    first_link = last_link = np.arange(len(prefix), dtype=np.int32)
    confidence, weights = graph.confidence, graph.weight
    levels: list[tuple[Indices, Indices]] = []
    groups: list[Trails] = []
    remaining_extensions, remaining_links = MAX_EXTENSIONS, MAX_TOTAL_LINKS
    while len(prefix):
        levels.append((prefix, last_link))
        length = len(levels)
        supported = np.flatnonzero(graph.has_support(weights, length))
        exceeds_limit = len(supported) * length > remaining_links
        if exceeds_limit:
            by_confidence = np.argsort(-confidence[supported], kind="stable")
            supported = supported[by_confidence[: remaining_links // length]]
        remaining_links -= len(supported) * length
        if len(supported):
            groups.append(graph.build_trails(_reconstruct_links(levels, supported)))
        if exceeds_limit or length == thresholds.max_links:
            return TrailSet(groups, is_complete=not exceeds_limit)

        starts = np.searchsorted(prefix, np.arange(shorter_count + 1))
        match_counts = np.diff(starts)[suffix]
        if (remaining_extensions := remaining_extensions - int(match_counts.sum())) < 0:
            return TrailSet(groups, is_complete=False)
        joined = []
        for block in split_by_cost(match_counts, 1_000_000):
            left = np.repeat(np.arange(block.start, block.stop, dtype=np.int32), match_counts[block])
            right = concatenate_ranges(starts[suffix[block]], match_counts[block]).astype(np.int32)
            is_confident = confidence[left] * graph.confidence[last_link[right]] >= graph.min_confidence
            # Each of the two has distinct links, so only the two ends can be the same link.
            joined.append(np.stack([left, right])[:, is_confident & (first_link[left] != last_link[right])])
        shorter_count, (prefix, suffix) = len(prefix), np.concatenate(joined, axis=1)
        first_link, last_link = first_link[prefix], last_link[suffix]
        confidence = confidence[prefix] * graph.confidence[last_link]
        weights = weights[prefix] + graph.weight[last_link]
    return TrailSet(groups, is_complete=True)


def _reconstruct_links(levels: list[tuple[Indices, Indices]], trails: Indices) -> Indices:
    columns = []
    for prefix, last_link in reversed(levels):
        columns.append(last_link[trails])
        trails = prefix[trails]
    return np.column_stack(columns[::-1])


def mine_depth_first(steps: Matrix, thresholds: Thresholds) -> TrailSet:
    """Algorithm 1: from each link, follow unused links for as long as the confidence holds."""
    graph = LinkGraph(steps, thresholds)
    starts = np.searchsorted(graph.source, np.arange(graph.page_count + 1)).tolist()
    target, weight, confidence = graph.target.tolist(), graph.weight.tolist(), graph.confidence.tolist()
    stack: list[tuple[tuple[int, ...], float, int]]
    stack = [((link,), confidence[link], weight[link]) for link in range(len(target))]
    groups = defaultdict(list)
    remaining_extensions, remaining_links = MAX_EXTENSIONS, MAX_TOTAL_LINKS
    while stack and remaining_extensions >= 0 and remaining_links >= 0:
        trail, prefix_confidence, weights = stack.pop()
        if graph.has_support(weights, len(trail)) and (remaining_links := remaining_links - len(trail)) >= 0:
            groups[len(trail)].append(trail)
        if len(trail) < thresholds.max_links:
            page = target[trail[-1]]
            remaining_extensions -= starts[page + 1] - starts[page]
            for link in range(starts[page], starts[page + 1]):
                new_confidence = prefix_confidence * confidence[link]
                if new_confidence >= graph.min_confidence and link not in trail:
                    stack.append(((*trail, link), new_confidence, weights + weight[link]))
    by_length = [graph.build_trails(np.array(groups[length])) for length in sorted(groups)]
    return TrailSet(by_length, is_complete=remaining_extensions >= 0 and remaining_links >= 0)


def select_onward_trails(trail_set: TrailSet, page_count: int) -> Matrix:
    """Select for each page its trail with the greatest expected length and no repeated page.

    A row's stored values are that trail's pages after the first, in order.
    """
    expected_length, lengths = np.zeros(page_count), np.zeros(page_count, np.int64)
    best_trails = []
    for trails in trail_set.by_length:
        simple = np.flatnonzero(np.diff(np.sort(trails.pages, axis=1), axis=1).all(axis=1))
        simple = simple[np.argsort(-trails.expected_length[simple], kind="stable")]
        sources, first_positions = np.unique(trails.pages[simple, 0], return_index=True)
        is_longer = trails.expected_length[simple[first_positions]] > expected_length[sources]
        sources, selected = sources[is_longer], simple[first_positions][is_longer]
        expected_length[sources], lengths[sources] = trails.expected_length[selected], trails.link_count
        best_trails.append(trails.pages[selected])
    starts = np.concatenate([[0], np.cumsum(lengths)])
    onward_pages = np.zeros(starts[-1], np.int32)
    for pages in best_trails:
        pages = pages[lengths[pages[:, 0]] == pages.shape[1] - 1]
        onward_pages[concatenate_ranges(starts[pages[:, 0]], lengths[pages[:, 0]])] = pages[:, 1:].ravel()
    columns = concatenate_ranges(np.zeros(page_count, np.int64), lengths)
    return csr_array((onward_pages, columns, starts), shape=(page_count, page_count))
