"""Explanations and attention in terms of the input files: node ids, row numbers and cell values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnn_runner.errors import InputError, suggest_names
from gnn_runner.formatting import format_count
from gnn_runner.inference.attention import compute_attention
from gnn_runner.inference.edge_removal import EdgeScorer
from gnn_runner.inference.explain import Explanation, compute_explanation
from gnn_runner.inference.inputs import InferenceGraph, PredictionInputs
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.inference.source_graph import SourceGraph
from gnn_runner.nn import get_encoder
from gnn_runner.reports.document import Document, Plot, ReportTable
from gnn_runner.reports.plots.neighborhood import ExplainedEdge, ExplainedNode, draw_neighborhood
from gnn_runner.tasks.base import Columns

MAX_PLOTTED_EDGES = 30


class Target(NamedTuple):
    """Identify the prediction to explain by its index among a graph's targets, and by its keys as text."""

    row_index: int
    description: str


def locate_pair(
    inputs: PredictionInputs, source: str | None, target: str | None
) -> tuple[InferenceGraph, Target | None]:
    """Return the result of `locate_target` for a pair of node ids, on the graph of all known edges."""
    link_graph, pair, located = inputs.build_link_graph(), [0, 0], None
    if source is not None and target is not None:
        pair = [link_graph.require_node("source", source), link_graph.require_node("target", target, 1)]
        located = Target(0, f"source {source}, target {target}")
    dataset = link_graph.create_dataset(torch.tensor(pair).unsqueeze(1))
    return InferenceGraph(dataset, torch.arange(len(link_graph.ids)), link_graph.snapshot), located


def locate_target(
    inputs: PredictionInputs, node: str | None, row: int | None
) -> tuple[InferenceGraph, Target | None]:
    """Return the graph on which `node` or `row` is scored, and that target.

    If both are None, return the latest graph and None.
    """
    key_index = None if node is None and row is None else _find_key_index(inputs, node, row)
    for graph in inputs.iterate_graphs():
        if key_index is not None and len(matches := (graph.rows == key_index).nonzero()):
            description = ", ".join(f"{key} {values[key_index]}" for key, values in inputs.keys.items())
            return graph, Target(int(matches[0]), description)
    if key_index is not None:
        raise InputError(f"Row {row} has no score, because RDKit cannot parse it.")
    return graph, None


def _find_key_index(inputs: PredictionInputs, node: str | None, row: int | None) -> int:
    key, value = ("id", node) if node is not None else ("row", row)
    if key not in inputs.keys:
        expected_option = "node=ID" if key == "row" else "row=NUMBER"
        raise InputError(f"This model requires {expected_option}, with a value from the output of predict.")
    values = inputs.keys[key]
    matches = np.flatnonzero(
        (values.astype(str) if key == "id" and values.dtype != object else values) == value
    )
    if not len(matches):
        hint = suggest_names(node, values[:5000]) if node and values.dtype == object else ""
        raise InputError(
            f"There is no {'node' if key == 'id' else key} {value!r}. {hint * hint.startswith('Did')}"
        )
    # Row numbers repeat in several files, of which the latest is meant.
    return int(matches[-1])


def build_explanation_report(
    runs: list[SavedRun],
    inputs: PredictionInputs,
    graph: InferenceGraph,
    target: Target,
    label: str | None,
    candidate_count: int,
    top_k: int,
) -> Document:
    """Report the `top_k` of `candidate_count` edges whose removal changes one prediction most.

    Args:
        graph, target: The result of `locate_target`.
        label: The name of the output to explain. Defaults to the largest output.
    """
    classes = runs[0].metadata["classes"]
    class_indices = {name.lower(): index for index, name in enumerate(classes)}
    if label is not None and label.lower() not in class_indices:
        raise InputError(
            f"label={label} is not one of the model's outputs. {suggest_names(label, classes[:50])}"
        )
    output_index = None if label is None else class_indices[label.lower()]
    source = inputs.create_source_graph(graph)
    scorer = EdgeScorer(runs, source, target.row_index)
    explanation = compute_explanation(scorer, source, target.row_index, candidate_count, output_index)
    quantity = runs[0].task_class.describe_prediction(classes[explanation.output_index])
    score = float(explanation.outputs[explanation.output_index])
    summary = (
        f"{target.description}{' (synthetic)' * runs[0].result.synthetic}: the {quantity} is {score:.4g}."
    )
    if not len(explanation.edge_indices[:top_k]):
        return Document("gnn-run explain", summary, [], ["No edge is in its receptive field."])
    note = (
        f"Measured {len(explanation.edge_indices)} of the "
        f"{format_count(explanation.eligible_edge_count, 'edge')} in the model's receptive field. Each was "
        "removed individually, and all inputs that depend on it were recomputed. The changes show what the "
        "model uses, not what causes the label."
    )
    is_single_network = scorer.is_differentiable and len(runs) == 1 and runs[0].member_count == 1
    has_attention = is_single_network and get_encoder(runs[0].model).has_attention
    table = _build_edge_table(source, target, explanation, top_k, runs[0] if has_attention else None)
    return Document("gnn-run explain", summary, [table], [note])


def _build_edge_table(
    source: SourceGraph, target: Target, explanation: Explanation, top_k: int, attention_run: SavedRun | None
) -> ReportTable:
    edges, changes = explanation.edge_indices[:top_k], explanation.changes[:top_k].tolist()
    columns = {"rank": np.arange(1, len(edges) + 1)} | source.describe_edges(edges)
    for name, nodes in zip(("source", "target"), source.edge_index[:, edges], strict=True):
        columns |= source.describe_nodes(name, nodes)
    columns |= source.describe_labels(edges, target.row_index)
    plot = _draw_edges(source, explanation, edges[:MAX_PLOTTED_EDGES], columns)
    columns = {name.replace("_", " "): values for name, values in columns.items()}
    metrics: dict[str, Sequence[float | None]] = {"change if removed": changes}
    if attention_run:
        metrics |= _compute_inward_attention(attention_run, source, explanation, edges)
    columns |= {
        f"{name} (input)" if name in (*columns, *metrics) else name: cells
        for name, cells in source.read_edge_cells(edges).items()
    }
    texts = {name: [str(value) for value in values] for name, values in columns.items()}
    texts |= {
        name: ["" if value is None else f"{value:{'+' * ('change' in name)}.4g}" for value in values]
        for name, values in metrics.items()
    }
    raw_columns = {name: values.tolist() for name, values in columns.items()} | metrics
    return ReportTable(
        "The edges that matter most",
        list(texts),
        [list(row) for row in zip(*texts.values(), strict=True)],
        [dict(zip(raw_columns, row, strict=True)) for row in zip(*raw_columns.values(), strict=True)],
        plots=[plot],
    )


def _draw_edges(source: SourceGraph, explanation: Explanation, edges: Tensor, columns: Columns) -> Plot:
    """Draw `edges`, which are the first rows of `columns`, around the target's nodes."""
    endpoints, distances = source.edge_index[:, edges], explanation.distances
    if source.pools_graphs:
        distances = torch.ones_like(distances)
    nodes = torch.cat([endpoints.T.flatten(), (distances == 0).nonzero()[:, 0]])
    labels = {
        int(node): label
        for name, side in zip(("source_label", "target_label"), endpoints, strict=True)
        for node, label in zip(side, columns.get(name, ()), strict=False)
    }
    names = source.describe_nodes("id", nodes)
    node_types = names.get("id_type", np.full(len(nodes), "", object))
    explained_nodes = {
        node: ExplainedNode(str(node_id), node_type, labels.get(node, ""), int(distances[node]))
        for node, node_id, node_type in zip(nodes.tolist(), names["id"], node_types, strict=True)
    }
    relations = columns.get("relation", np.full(len(edges), "", object))
    explained_edges = [
        ExplainedEdge(first, second, index + 1, relations[index], float(explanation.changes[index]))
        for index, (first, second) in enumerate(endpoints.T.tolist())
    ]
    return draw_neighborhood(explained_edges, explained_nodes, source.directed)


def build_attention_table(runs: list[SavedRun], inputs: PredictionInputs, graph: InferenceGraph) -> Columns:
    """Return every attention weight of one run on `graph`, with one row per message, head and layer."""
    if len(runs) > 1:
        raise InputError(
            f"attention= requires the directory of one seed, not of {len(runs)}: "
            "the heads of different seeds do not correspond."
        )
    if runs[0].member_count > 1:
        raise InputError(
            "attention= requires readout.ensemble=1: the heads of an ensemble's members do not correspond."
        )
    if not get_encoder(runs[0].model).has_attention:
        raise InputError(
            f"model={runs[0].result.model} has no attention weight per input edge. "
            "Use gat, rgat, or egnn_a with model.support=edges."
        )
    source, attention = inputs.create_source_graph(graph), compute_attention(runs[0], graph.dataset)
    columns = {"layer": attention.layers.numpy(), attention.head_name: attention.heads.numpy()}
    if source.pools_graphs:
        key_indices = graph.rows[graph.dataset.graphs[0].batch[attention.receivers]]
        columns["row"] = next(iter(inputs.keys.values()))[key_indices.numpy()]
    for name, values in source.describe_edges(source.edges).items():
        # The index of an added self-loop, -1, selects the appended blank.
        blank = np.array([None if values.dtype == object else np.nan])
        columns[name] = np.concatenate([values, blank])[attention.edge_indices.numpy()]
    columns |= source.describe_nodes("sender", source.nodes[attention.senders])
    columns |= source.describe_nodes("receiver", source.nodes[attention.receivers])
    return columns | {
        "added_self_loop": (attention.edge_indices < 0).numpy(),
        "attention": attention.weights.numpy(),
    }


def _compute_inward_attention(
    run: SavedRun, source: SourceGraph, explanation: Explanation, edges: Tensor
) -> dict[str, list[float | None]]:
    """Return each layer's attention on `edges`, averaged over heads, in the direction of the target.

    An edge that carries no messages, because it is later than the snapshot, has None.
    """
    endpoints = source.edge_index[:, edges]
    source_distances, target_distances = explanation.distances[endpoints]
    receivers = torch.where(source_distances < target_distances, endpoints[0], endpoints[1])
    if not (has_messages := torch.isin(edges, source.edges)).any():
        return {}
    attention = compute_attention(run, source.dataset, torch.isin(source.nodes, receivers).nonzero()[:, 0])
    message_edges, is_added_loop = source.edges[attention.edge_indices], attention.edge_indices < 0
    columns: dict[str, list[float | None]] = {
        f"attention {layer}": [] for layer in attention.layers.unique().tolist()
    }
    for index, (edge, sender, receiver) in enumerate(
        zip(edges, endpoints.sum(0) - receivers, receivers, strict=True)
    ):
        if source.dataset.directed:
            is_edge = (message_edges == edge) & ~is_added_loop
        else:
            # The inward message may belong to the reversed copy of the edge.
            is_edge = source.nodes[attention.senders] == sender
            if source.edge_type is not None:
                is_edge &= source.edge_type[message_edges] == source.edge_type[edge]
        is_inward = is_edge & (source.nodes[attention.receivers] == receiver)
        for layer, means in enumerate(columns.values(), start=1):
            mean = attention.weights[is_inward & (attention.layers == layer)].mean().nan_to_num()
            means.append(float(mean) if has_messages[index] else None)
    return columns
