"""The edges that `explain` can remove, and their names in the input."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset
from gnn_runner.data.label_features.features import KnownLabels, LabelFeatures
from gnn_runner.nn import get_head_class
from gnn_runner.tasks import get_task_class
from gnn_runner.tasks.base import Columns

# The weight in `RowInput.weights` of an edge without a visible label.
MIN_LABEL_WEIGHT = 0.01


class RowInput(NamedTuple):
    """Describe some inputs of the head that depend on edges, and that have no gradient.

    Attributes:
        edges: The edges that can change them.
        weights: For each of `edges`, a relative estimate of its effect that disregards its distance.
        remove_edges: Maps a graph and some edges to the graph's fields that change without those.
    """

    edges: Tensor
    weights: Tensor
    remove_edges: Callable[[Data, Tensor], dict[str, Tensor]]


class SourceGraph:
    """The graph of the input, of which the only graph of `dataset` is a part. Here, the two are equal.

    Args:
        ids: The id of each node. By default, its index within its graph.
        label_features, labels: Those of the nodes, if the dataset has label features.

    Attributes:
        nodes, edges: The index here of each node and edge of `dataset`.
        node_types, relations: The names of the values of `node_type` and `edge_type`, which may be None.
        has_aggregates: `x` ends with the result of `compute_aggregates`.
        directed: Whether the direction of an edge has a meaning.
    """

    has_aggregates = False

    def __init__(
        self,
        dataset: Dataset,
        ids: NDArray[np.generic] | None = None,
        label_features: LabelFeatures | None = None,
        labels: KnownLabels | None = None,
    ) -> None:
        (graph,), self.dataset, self.directed = dataset.graphs, dataset, dataset.directed
        self._label_features, self._labels = label_features, labels
        self.node_count, self.edge_index = graph.num_nodes, graph.edge_index
        self.nodes, self.edges = torch.arange(graph.num_nodes), torch.arange(graph.num_edges)
        self.node_types: Sequence[str] = dataset.node_types
        self.relations: Sequence[str] = dataset.relations
        self.node_type = graph.node_type if self.node_types else None
        self.edge_type = graph.edge_type if self.relations else None
        self.ids = (self.nodes - torch.searchsorted(graph.batch, graph.batch)).numpy() if ids is None else ids

    @property
    def pools_graphs(self) -> bool:
        return get_head_class(self.dataset.level).pools_graphs

    def get_target_nodes(self, target_index: int) -> Tensor:
        """Return the nodes in `dataset` that a node, a row, a pair or a graph consists of."""
        (graph,) = self.dataset.graphs
        if self.pools_graphs:
            return (graph.batch == target_index).nonzero()[:, 0]
        return graph.ends[:, target_index] if "ends" in graph else torch.tensor([target_index])

    def compute_aggregates(
        self, node_count: int, endpoints: Tensor, edges: Tensor, gates: Tensor | None
    ) -> Tensor:
        """Aggregate the `edges` of `dataset` at `endpoints`. The endpoint `node_count` is not returned."""
        raise NotImplementedError

    def find_row_inputs(self, target_index: int) -> list[RowInput]:
        """Return the inputs of the target's head that depend on edges."""
        if not (self._label_features and self._labels):
            return []
        edges = torch.from_numpy(self._label_features.find_edges(target_index))
        weights = compute_label_weights(self._labels, target_index)[self.edge_index[:, edges]].sum(0)
        return [create_label_input(self._label_features, target_index, target_index, edges, weights)]

    def describe_nodes(self, name: str, nodes: Tensor) -> Columns:
        """Return the ids of `nodes` as the column `name`, followed by `NAME_type` if there are types."""
        columns = {name: self.ids[nodes.numpy()]}
        if self.node_type is not None:
            columns[f"{name}_type"] = np.array(self.node_types, object)[self.node_type[nodes].numpy()]
        return columns

    def describe_edges(self, edges: Tensor) -> Columns:
        """Return the columns that locate `edges` in the input. An edge of a small graph has no `row`."""
        columns = {} if self.pools_graphs else {"row": edges.numpy()}
        return columns | self._describe_relations(edges)

    def describe_labels(self, edges: Tensor, target_index: int) -> Columns:
        """Return the labels of the endpoints of `edges` that can be inputs of the target."""
        if not self._labels:
            return {}
        labels = self._labels.select_rows(np.arange(self.node_count) != target_index)
        return self._describe_endpoint_labels(labels, edges)

    def read_edge_cells(self, edges: Tensor) -> Columns:
        """Return some of the other cells that `edges` have in the input, by column name."""
        return {}

    def _describe_relations(self, edges: Tensor) -> Columns:
        if self.edge_type is None:
            return {}
        return {"relation": np.array(self.relations, object)[self.edge_type[edges].numpy()]}

    def _describe_endpoint_labels(self, labels: KnownLabels, edges: Tensor) -> Columns:
        sources, targets = self.edge_index[:, edges]
        return self._format_labels("source_label", labels, sources) | self._format_labels(
            "target_label", labels, targets
        )

    def _format_labels(self, name: str, labels: KnownLabels, rows: Tensor) -> Columns:
        """Return the labels of `rows` as the column `name`, unless none is known or a row has several."""
        dataset, is_known = self.dataset, labels.is_known[rows.numpy()]
        columns = get_task_class(dataset.task).build_label_columns(
            labels.y[rows.numpy()], dataset.classes, dataset.negative_class
        )
        if "label" not in columns or not is_known.any():
            return {}
        return {name: np.where(is_known, columns["label"].astype(str), "").astype(object)}


def compute_label_weights(labels: KnownLabels, own_row: int) -> Tensor:
    """Return each row's distance from the mean label, or 0 if its label is unknown or it is `own_row`."""
    y, is_known = torch.from_numpy(labels.y), torch.from_numpy(labels.is_known)
    if y.dim() == 1:
        weights = 1 - (y[is_known].bincount(minlength=len(labels.classes)) / is_known.sum())[y]
    else:
        deviations = (y - y.nanmean(0)).abs()
        weights = (deviations / deviations.nanmean(0)).nansum(1)
    return weights.float().where(is_known, 0).index_fill_(0, torch.tensor(own_row), 0)


def create_label_input(
    features: LabelFeatures, row: int, target_index: int, edges: Tensor, weights: Tensor
) -> RowInput:
    """Wrap the `features` of `row`, which are the last columns of `row_attr[target_index]`."""

    def remove_edges(graph: Data, removed_edges: Tensor) -> dict[str, Tensor]:
        row_attr, values = graph.row_attr.clone(), features.compute_row_without(row, removed_edges.numpy())
        row_attr[target_index, -len(values) :] = values
        return {"row_attr": row_attr}

    return RowInput(edges, weights + MIN_LABEL_WEIGHT, remove_edges)
