"""Merges overlapping trails into graphs, and lays those out as one Sankey diagram."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from recommender.dashboard import flow
from recommender.dashboard.context import DashboardContext
from recommender.models.runs import Trail

MAX_COLUMNS = 5
MAX_ROWS = 10

type NodeKey = tuple[int, int]
"""(column index, page id)"""


@dataclass
class TrailGraph:
    nodes: list[NodeKey] = field(default_factory=list)
    steps: dict[tuple[NodeKey, NodeKey], float] = field(default_factory=dict)

    def add_trail(self, trail: Trail, first: int) -> TrailGraph:
        """Return a copy of this graph with `trail` added from column `first`."""
        nodes = list(enumerate(trail.page_ids[:MAX_COLUMNS], first))
        # Two trails that share an edge can count the same visits, so take the maximum.
        weight = trail.expected_count if trail.walk_count is None else trail.walk_count
        steps = {step: max(self.steps.get(step, 0), weight) for step in pairwise(nodes)}
        return TrailGraph(list(dict.fromkeys(self.nodes + nodes)), self.steps | steps)

    @property
    def columns(self) -> list[list[NodeKey]]:
        return [[node for node in self.nodes if node[0] == index] for index in sorted(dict(self.nodes))]

    @property
    def height(self) -> int:
        return max(map(len, self.columns))


def merge_trails(trails: Sequence[Trail]) -> list[TrailGraph]:
    """Greedily add each trail where it adds the fewest nodes, within MAX_ROWS and MAX_COLUMNS."""
    graphs: list[TrailGraph] = []
    for trail in trails:
        options = [
            [*graphs[:index], graph.add_trail(trail, column - offset), *graphs[index + 1 :]]
            for index, graph in enumerate(graphs)
            for column, page in graph.nodes
            for offset, other in enumerate(trail.page_ids[:MAX_COLUMNS])
            if page == other
        ]
        options.append([*graphs, TrailGraph().add_trail(trail, 0)])
        graphs = min(
            filter(_is_within_limits, options),
            key=lambda candidate: sum(len(graph.nodes) for graph in candidate),
            default=graphs,
        )
    return graphs


def _is_within_limits(graphs: Sequence[TrailGraph]) -> bool:
    return sum(graph.height for graph in graphs) <= MAX_ROWS and all(
        len(graph.columns) <= MAX_COLUMNS for graph in graphs
    )


def build_trail_diagram(
    dashboard: DashboardContext, trails: Sequence[Trail], highlighted_ids: Collection[int]
) -> dict[str, Any] | None:
    if not (graphs := merge_trails(trails)):
        return None
    labels = dashboard.get_labels({page for graph in graphs for _, page in graph.nodes})
    width, height = max(len(graph.columns) for graph in graphs), sum(graph.height for graph in graphs)
    columns: list[list[flow.Node | None]] = [[None] * height for _ in range(width)]
    edge_groups: list[dict[tuple[int, int], float]] = [{} for _ in range(width - 1)]
    top = 0
    for graph in graphs:
        positions = {}
        for column, nodes in enumerate(graph.columns):
            for row, node in enumerate(nodes, top + (graph.height - len(nodes)) // 2):
                positions[node] = column, row
                columns[column][row] = flow.Node(labels[node[1]], current=node[1] in highlighted_ids)
        for (source, target), weight in graph.steps.items():
            column, row = positions[source]
            edge_groups[column][row, positions[target][1]] = weight
        top += graph.height
    return flow.build_diagram(columns, edge_groups)
