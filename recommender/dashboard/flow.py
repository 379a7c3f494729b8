"""Sankey diagrams: columns of nodes, joined by edges whose width is proportional to their weight."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from recommender.dashboard.context import PageLabel

# In pixels. admin.css gives each node the same row height.
ROW_HEIGHT = 52
MAX_EDGE_WIDTH = 38


class Node(NamedTuple):
    label: PageLabel
    note: str = ""
    current: bool = False


type EdgeWeights = Mapping[tuple[int, int], float]
"""Edge weights between two adjacent columns, keyed by the nodes' row indices."""


def build_diagram(
    columns: Sequence[Sequence[Node | None]], edge_groups: Sequence[EdgeWeights]
) -> dict[str, Any]:
    row_count = max(map(len, columns))
    node_weights = (_sum_weights(weights, side) for weights in edge_groups for side in (0, 1))
    max_weight = max((total for totals in node_weights for total in totals.values()), default=0)
    column_contexts = []
    for index, nodes in enumerate(columns):
        edges = None
        if index < len(edge_groups):
            # Each column is centred on the tallest.
            tops = [(row_count - len(column)) * ROW_HEIGHT / 2 for column in columns[index : index + 2]]
            edges = _build_edge_paths(edge_groups[index], tops, MAX_EDGE_WIDTH / (max_weight or 1))
        column_contexts.append({"nodes": nodes, "edges": edges})
    return {"columns": column_contexts, "height": str(row_count * ROW_HEIGHT)}


def _sum_weights(weights: EdgeWeights, side: int) -> dict[int, float]:
    totals: dict[int, float] = defaultdict(float)
    for ends, weight in weights.items():
        totals[ends[side]] += weight
    return totals


def _build_edge_paths(weights: EdgeWeights, tops: Sequence[float], scale: float) -> list[str]:
    """Return SVG paths 100 units wide, sorted at both ends to minimize crossings."""
    offsets = [
        {
            node: tops[side] + (node + 0.5) * ROW_HEIGHT - total * scale / 2
            for node, total in _sum_weights(weights, side).items()
        }
        for side in (0, 1)
    ]
    paths = []
    for (source, target), weight in sorted(weights.items()):
        left, right, thickness = offsets[0][source], offsets[1][target], max(weight * scale, 1.5)
        offsets[0][source] += weight * scale
        offsets[1][target] += weight * scale
        paths.append(
            f"M0 {left:.1f}C50 {left:.1f} 50 {right:.1f} 100 {right:.1f}v{thickness:.1f}"
            f"C50 {right + thickness:.1f} 50 {left + thickness:.1f} 0 {left + thickness:.1f}z"
        )
    return paths
