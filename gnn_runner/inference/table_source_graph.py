"""The edges of a user's tables, for `explain`: rows of edge tables, and cells of entity columns."""

from typing import final

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset
from gnn_runner.data.label_features.features import KnownLabels
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.label_inputs import compute_effective_delay
from gnn_runner.data.tables.preprocessor import Preprocessor
from gnn_runner.data.tables.snapshots import Snapshot
from gnn_runner.data.tables.windows import compute_scoring_times
from gnn_runner.inference.new_tables import TableCombiner
from gnn_runner.inference.source_graph import RowInput, SourceGraph, compute_label_weights, create_label_input
from gnn_runner.tasks.base import Columns

MAX_INPUT_COLUMNS = 6
STORED_FILE_NAME = "(training)"


@final
class TableSourceGraph(SourceGraph):
    """All nodes and edges of `tables`, of which `snapshot` has those that carry messages.

    Args:
        labels: The labels that may be inputs, if there are label features.
    """

    def __init__(
        self,
        dataset: Dataset,
        snapshot: Snapshot,
        tables: GraphTables,
        preprocessor: Preprocessor,
        combiner: TableCombiner,
        labels: KnownLabels | None,
    ) -> None:
        super().__init__(dataset, tables.ids, preprocessor.label_features, labels)
        self._snapshot, self._tables, self._preprocessor, self._combiner = (
            snapshot,
            tables,
            preprocessor,
            combiner,
        )
        self._schema = schema = preprocessor.schema
        self._has_edge_labels = schema.layout.labelled == "edges"
        self.has_aggregates, self.directed = schema.summaries, schema.directed
        self.nodes, self.edges, self.node_count = snapshot.nodes, snapshot.edges, len(tables.ids)
        self.edge_index = torch.from_numpy(tables.edge_index)
        if tables.node_type is not None and tables.edge_type is not None:
            self.node_types, self.node_type = schema.node_types, torch.from_numpy(tables.node_type)
            # The only relation of a graph needs no name.
            if len(schema.relations) > 1:
                self.relations, self.edge_type = schema.relations, torch.from_numpy(tables.edge_type)

    def compute_aggregates(
        self, node_count: int, endpoints: Tensor, edges: Tensor, gates: Tensor | None
    ) -> Tensor:
        aggregator = self._preprocessor.create_aggregator(node_count + 1)
        aggregator.add(endpoints, self._snapshot.edge_values[edges], gates)
        return self._preprocessor.standardize_aggregates(aggregator.compute_aggregates(slice(0, node_count)))

    def find_row_inputs(self, target_index: int) -> list[RowInput]:
        row_inputs = []
        if window := self._snapshot.window:

            def remove_edges(graph: Data, edges: Tensor) -> dict[str, Tensor]:
                return window.remove_edges(graph, target_index, edges)

            own_edges, neighbor_edges = window.find_edges(target_index)
            edges = torch.cat([own_edges, neighbor_edges]) if self.has_aggregates else own_edges
            row_inputs.append(RowInput(edges, torch.ones(len(edges)), remove_edges))
        if self._label_features and self._labels:
            row = int(self._snapshot.rows[target_index])
            edges = self._select_visible_edges(row, torch.from_numpy(self._label_features.find_edges(row)))
            weights = compute_label_weights(self._select_visible_labels(row), row)
            weights = weights[edges] if self._has_edge_labels else weights[self.edge_index[:, edges]].sum(0)
            row_inputs.append(create_label_input(self._label_features, row, target_index, edges, weights))
        return row_inputs

    def describe_edges(self, edges: Tensor) -> Columns:
        combiner = self._combiner
        row_numbers, files = np.zeros(len(edges), np.int64), np.full(len(edges), "", object)
        for name, _, mask, row_indices in self._locate_edges(edges):
            table = combiner.tables[name]
            file_names = np.array([*combiner.file_names.get(name, []), STORED_FILE_NAME], object)
            row_numbers[mask] = table.table.rows[row_indices]
            files[mask] = file_names[table.file_indices[row_indices]]
        columns = {"file": files} if combiner.is_appended else {}
        return columns | {"row": row_numbers} | self._describe_relations(edges)

    def describe_labels(self, edges: Tensor, target_index: int) -> Columns:
        if not self._labels:
            return {}
        labels = self._select_visible_labels(int(self._snapshot.rows[target_index]))
        if self._has_edge_labels:
            return self._format_labels("label", labels, edges)
        return self._describe_endpoint_labels(labels, edges)

    def read_edge_cells(self, edges: Tensor) -> Columns:
        layout = self._schema.layout
        columns: Columns = {}
        for name, is_entity, mask, row_indices in self._locate_edges(edges):
            # The first two columns of an edge table are the source and the target.
            names = self._schema.get_used_columns()[name][2 : 2 + MAX_INPUT_COLUMNS]
            if is_entity:
                names = [layout.time] if layout.time and layout.is_dated(name) else []
            table = self._tables.by_name[name]
            for column in names:
                cells = columns.setdefault(column, np.full(len(edges), "", object))
                cells[mask] = table.fetch_cells(table.require_column(column, table.key), row_indices)
        return columns

    def _locate_edges(self, edges: Tensor) -> list[tuple[str, bool, np.ndarray, np.ndarray]]:
        """Return for each relation its table, whether it is an entity column, its `edges` and their rows."""
        tables, indices, groups = self._tables, edges.numpy(), []
        row_indices = indices if tables.edge_row_indices is None else tables.edge_row_indices[indices]
        for relation_index, relation in enumerate(tables.roles.relations):
            if (mask := tables.get_relation_mask(relation_index)[indices]).any():
                groups.append((relation.table, not relation.source, mask, row_indices[mask]))
        return groups

    def _select_visible_edges(self, row: int, edges: Tensor) -> Tensor:
        """Remove from `edges` those after the scoring time of `row`, and `row` itself if it is an edge."""
        edges = edges[edges != row] if self._has_edge_labels else edges
        scoring_times, edge_time = compute_scoring_times(self._tables, self._schema), self._tables.edge_time
        if scoring_times is None or edge_time is None:
            return edges
        compare = np.less if self._schema.observation_window is None else np.less_equal
        return edges[compare(edge_time[edges.numpy()], scoring_times[row])]

    def _select_visible_labels(self, row: int) -> KnownLabels:
        assert self._labels
        is_visible = np.arange(len(self._labels.y)) != row
        times = self._tables.get_times(self._schema.layout.labelled)
        if (
            times is not None
            and (scoring_times := compute_scoring_times(self._tables, self._schema)) is not None
        ):
            is_visible &= times + compute_effective_delay(self._schema) < scoring_times[row]
        return self._labels.select_rows(is_visible)
