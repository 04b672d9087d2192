"""The plot of the edges that most affect one prediction."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch

from gnn_runner.reports.plots.figure import render_plot, truncate_label

SUPPORTING_COLOR, OPPOSING_COLOR = "#1f77b4", "#d95f02"
TARGET_COLOR = "#ffe9a8"
# The colors of the other nodes, by type in order of appearance.
TYPE_COLORS = "#eef1f5", "#dcefdc", "#eadff3", "#d9edf2", "#f5e0dc"


class ExplainedNode(NamedTuple):
    """A node's id, its type and known label or empty strings, and its distance from the target."""

    id: str
    node_type: str
    label: str
    hop_count: int


class ExplainedEdge(NamedTuple):
    """An edge's node indices, rank and relation, which may be empty, and the change when it is removed."""

    source: int
    target: int
    rank: int
    relation: str
    change: float


@render_plot
def draw_neighborhood(
    edges: Sequence[ExplainedEdge], nodes: Mapping[int, ExplainedNode], directed: bool
) -> tuple[Figure, str]:
    """Draw `edges`, with each of `nodes` on the ring of its hop count. Arrows require `directed`."""
    hops = {index: node.hop_count for index, node in nodes.items()}
    positions = _compute_ring_layout(edges, hops)
    figure = Figure((7.5, 7.5))
    axes = figure.subplots()
    axes.set_axis_off()
    radius = max(1, *hops.values())
    axes.set(xlim=(-radius - 0.3, radius + 0.3), ylim=(-radius - 0.3, radius + 0.3), aspect="equal")
    for ring in range(1, radius + 1):
        axes.add_patch(Circle((0, 0), ring, fill=False, color="0.9", zorder=0))
    max_change = max((abs(edge.change) for edge in edges), default=0) or 1
    margin = 20 if any(node.node_type or node.label for node in nodes.values()) else 14
    parallel_counts: dict[tuple[int, int], int] = defaultdict(int)
    for edge in edges:
        parallel_counts[edge.source, edge.target] += 1
        start, end, curvature = (
            positions[edge.source],
            positions[edge.target],
            0.16 * parallel_counts[edge.source, edge.target],
        )
        line_style: dict[str, Any] = {
            "color": SUPPORTING_COLOR if edge.change < 0 else OPPOSING_COLOR,
            "linewidth": 0.6 + 4 * abs(edge.change) / max_change,
        }
        if edge.source == edge.target:
            midpoint = start + np.array([0, curvature * radius / 2])
            axes.add_patch(
                Circle((midpoint[0], midpoint[1]), curvature * radius / 2, fill=False, **line_style)
            )
        else:
            midpoint = (start + end) / 2 + curvature / 2 * np.array([end[1] - start[1], start[0] - end[0]])
            arrow_style: dict[str, Any] = {
                "arrowstyle": "-|>" if directed else "-",
                "connectionstyle": f"arc3,rad={curvature}",
            }
            endpoints = (start[0], start[1]), (end[0], end[1])
            axes.add_patch(
                FancyArrowPatch(
                    endpoints[0],
                    endpoints[1],
                    shrinkA=margin,
                    shrinkB=margin,
                    mutation_scale=13,
                    **arrow_style,
                    **line_style,
                )
            )
        # The relation of an entity column has the name of its target's type, which the node shows.
        relation = edge.relation * (edge.relation != nodes[edge.target].node_type)
        axes.text(
            midpoint[0],
            midpoint[1],
            f"{edge.rank}\n{truncate_label(relation)}".strip(),
            fontsize=7,
            ha="center",
            va="center",
            bbox={"fc": "w", "ec": "w", "pad": 0.5},
        )
    node_types = list(dict.fromkeys(node.node_type for node in nodes.values()))
    for index, (x, y) in positions.items():
        node = nodes[index]
        color = TYPE_COLORS[node_types.index(node.node_type) % len(TYPE_COLORS)]
        box = {"boxstyle": "round", "fc": color if node.hop_count else TARGET_COLOR, "ec": "0.5"}
        lines = filter(None, [node.node_type, node.id, node.label and f"label: {node.label}"])
        text = "\n".join(truncate_label(line, 20) for line in lines)
        axes.text(x, y, text, ha="center", va="center", bbox=box, zorder=3)
    return figure, (
        "Rings are hops. Removing a blue edge lowers the score, and removing an orange one raises it; "
        "width shows the size of the change. Edges are labelled with their rank and any relation."
    )


def _compute_ring_layout(edges: Sequence[ExplainedEdge], hops: Mapping[int, int]) -> dict[int, np.ndarray]:
    """Return each node's position on the ring of its hop count, near an inner neighbor if it has one."""
    angles: dict[int, float] = {}
    for ring in sorted(set(hops.values())):
        neighbor_angles = {
            node: angles[other]
            for edge in edges
            for node, other in (edge[:2], edge[1::-1])
            if other in angles
        }
        nodes = sorted(
            (node for node in hops if hops[node] == ring), key=lambda node: neighbor_angles.get(node, 7)
        )
        start_angle = neighbor_angles.get(nodes[0], 0) + 0.25 * (ring > 0)
        angles |= {node: start_angle + 2 * np.pi * index / len(nodes) for index, node in enumerate(nodes)}
    center_radius = 0.4 * (sum(distance == 0 for distance in hops.values()) > 1)
    return {
        node: (hops[node] or center_radius) * np.array([np.cos(angle), np.sin(angle)])
        for node, angle in angles.items()
    }
