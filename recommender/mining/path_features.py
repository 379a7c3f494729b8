"""Features of URL paths: chapter 2 sorts after chapter 1, and pages in one directory share a subject."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from recommender.mining.sparse import Indices, Matrix

MAX_DEPTH = 5
NEIGHBOUR_RADIUS = 8
_DIGITS = re.compile(r"[0-9]+")


def encode_paths(paths: Sequence[str]) -> NDArray[np.int32]:
    """Return (1 + MAX_DEPTH, size) codes: the natural sort rank, then each ancestor directory's id or 0."""
    sort_keys = [_DIGITS.sub(lambda match: match[0].zfill(9), path) for path in paths]
    path_codes = np.zeros((1 + MAX_DEPTH, len(paths)), np.int32)
    path_codes[0, sorted(range(len(paths)), key=sort_keys.__getitem__)] = np.arange(len(paths))
    directories = [path.split("/", MAX_DEPTH + 1)[1:-1] for path in paths]
    for depth in range(1, min(MAX_DEPTH, max(map(len, directories), default=0)) + 1):
        prefix_ids: dict[str, int] = {}
        path_codes[depth] = [
            prefix_ids.setdefault("/".join(segments[:depth]), len(prefix_ids) + 1)
            if len(segments) >= depth
            else 0
            for segments in directories
        ]
    return path_codes


def find_path_neighbours(path_codes: Indices, included: NDArray[np.bool_]) -> Matrix:
    """Return (size, size) weights 1 / (distance + 1) between `included` pages, in path sort order."""
    order = np.argsort(path_codes[0]).astype(np.int32)
    order = order[included[order]]
    offsets = np.arange(1, NEIGHBOUR_RADIUS + 1)
    ranks, columns = np.nonzero(np.arange(len(order))[:, None] + offsets < len(order))
    weights = (1 / (offsets + 1)).astype(np.float32)[columns]
    forward = csr_array((weights, (order[ranks], order[ranks + offsets[columns]])), (len(included),) * 2)
    return forward + forward.T.tocsr()


def compute_path_features(source_codes: Indices, target_codes: Indices) -> list[NDArray[np.float32]]:
    """Return each pair's common depth, levels up and down, sibling flag, and two encodings of rank offset."""
    common_depth = ((source_codes[1:] == target_codes[1:]) & (source_codes[1:] > 0)).sum(
        axis=0, dtype=np.int8
    )
    levels_up, levels_down = (
        (codes[1:] > 0).sum(axis=0, dtype=np.int8) - common_depth for codes in (source_codes, target_codes)
    )
    offset = (target_codes[0] - source_codes[0]).astype(np.float32)
    is_sibling, log_distance = levels_up + levels_down == 0, np.log(np.minimum(abs(offset), 100))
    features = (common_depth, levels_up, levels_down, is_sibling, log_distance, 1 / offset)
    return [feature.astype(np.float32) for feature in features]
