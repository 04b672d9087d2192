"""Prediction inputs from node and edge tables, which pass through the training run's `Preprocessor`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, final

import numpy as np
import torch

from gnn_runner.data.label_features.features import KnownLabels
from gnn_runner.data.tables.graph_tables import pad_rows
from gnn_runner.data.tables.label_encoding import LabelEncoder
from gnn_runner.data.tables.label_inputs import compute_effective_delay, find_usable_labels
from gnn_runner.data.tables.parsers import Mask
from gnn_runner.data.tables.preprocessor import Preprocessor
from gnn_runner.data.tables.schema import get_table_kind
from gnn_runner.data.tables.windows import compute_scoring_times, describe_windows
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.inference.combined_table import STORED_FILE_INDEX
from gnn_runner.inference.confirmed_labels import read_confirmed_labels
from gnn_runner.inference.inputs import (
    InferenceGraph,
    InputOptions,
    PredictionInputs,
    create_unlabelled_dataset,
)
from gnn_runner.inference.link_graph import LinkGraph
from gnn_runner.inference.new_tables import TableCombiner
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.inference.source_graph import SourceGraph
from gnn_runner.inference.stored_tables import (
    Indices,
    build_label_columns,
    read_set_indices,
    read_split_names,
)
from gnn_runner.inference.table_source_graph import TableSourceGraph
from gnn_runner.tasks.base import Columns


@final
class TableInputs(PredictionInputs):
    """New tables, stored tables, or both combined as `options.history` specifies.

    A table that `options.dataset` does not name is the run's stored copy. A row is one of all nodes, or with
    edge labels one of all edges.

    Attributes:
        schema: The saved schema, with the column names and parse options of the new tables.
    """

    def __init__(self, run: SavedRun, options: InputOptions, connection: Any) -> None:
        self._run, self._options = run, options
        self._combiner = combiner = TableCombiner(run, options, connection)
        self.schema, self.notes, layout = combiner.schema, combiner.notes, combiner.schema.layout
        self.preprocessor = Preprocessor(self.schema)
        self.tables = tables = self.preprocessor.join({name: t.parsed for name, t in combiner.tables.items()})
        should_check_join = options.has_new_table and options.dataset.get("check_join") != "false"
        if should_check_join and (errors := tables.find_join_errors(layout)):
            raise InputError(errors[0])
        self.notes += tables.describe_unlisted_nodes()

        row_count, self._labelled = len(tables.scored_mask), combiner.tables[layout.labelled_table]
        self._stored = combiner.stored[layout.labelled_table]
        self._stored_indices = pad_rows(self._labelled.stored_indices, row_count, -1)
        self._label_cells = {
            name: np.concatenate([cells, np.full(row_count - len(cells), "", object)])
            for name, cells in self._labelled.label_cells.items()
        }
        self._rows = self._select_rows()
        self.keys = self._build_keys()
        self._known_labels = None
        if self.schema.label_features:
            self._known_labels = self._attach_labels(connection)

    def iterate_graphs(self) -> Iterator[InferenceGraph]:
        output_indices = np.full(len(self._stored_indices), self.row_count)
        output_indices[self._rows] = np.arange(self.row_count)
        is_listed = output_indices < self.row_count
        self.notes += describe_windows(self.tables, self.schema, is_listed)
        for snapshot in self.preprocessor.transform(self.tables, is_listed):
            if not (len(snapshot.edges) or snapshot.window):
                row_count = is_listed[snapshot.rows.numpy()].sum()
                self.notes.append(f"The earliest {row_count:,} rows have no history to be scored from.")
            dataset = create_unlabelled_dataset(self._run, snapshot.graph, len(snapshot.rows), "row", True)
            yield InferenceGraph(dataset, torch.from_numpy(output_indices)[snapshot.rows], snapshot)

    def get_annotations(self) -> Columns:
        split_names = read_split_names(self._run, self._stored, self._stored_indices[self._rows])
        label_cells = {name: cells[self._rows] for name, cells in self._label_cells.items()}
        return {"split": split_names, **build_label_columns(label_cells)}

    def create_source_graph(self, graph: InferenceGraph) -> SourceGraph:
        assert graph.snapshot
        return TableSourceGraph(
            graph.dataset, graph.snapshot, self.tables, self.preprocessor, self._combiner, self._known_labels
        )

    def build_link_graph(self, uses_held_out_edges: bool = True) -> LinkGraph:
        tables, is_link = replace(self.tables, node_time=None, edge_time=None), self.tables.scored_mask
        links, set_indices = tables.edge_index[:, is_link], self._read_set_indices()
        if not uses_held_out_edges:
            tables = tables.select_edges(set_indices <= 0)
        (snapshot,) = self.preprocessor.transform(tables, np.ones(tables.edge_count, bool))
        graph = LinkGraph(snapshot.graph, True, tables.ids, links, set_indices[is_link], snapshot)
        if tables.node_type is None:
            return graph
        relation, node_types = tables.roles.relations[0], np.array(tables.roles.node_types, object)
        endpoint_types = relation.source_type, relation.target_type
        return replace(graph, node_types=node_types[tables.node_type], endpoint_types=endpoint_types)

    def _read_set_indices(self) -> Indices:
        return read_set_indices(self._run, self._stored, self._stored_indices)

    def _select_rows(self) -> Indices:
        """Return the rows to list: all scored ones, or with appended history the new or affected ones."""
        combiner, labelled, options = self._combiner, self._labelled, self._options
        has_ids = bool(labelled.create_keys().id_column)
        if not combiner.is_appended or self._run.predicts_links or (options.lists_all_ids and has_ids):
            return np.flatnonzero(self.tables.scored_mask)
        if len(rows := np.flatnonzero(combiner.find_new_rows(labelled.name))):
            first_file_index = (len(combiner.file_names[labelled.name]) - 1) * options.latest_only
            if repeated_count := int((labelled.file_indices >= first_file_index).sum()) - len(rows):
                self.notes.append(
                    f"The output omits {format_count(repeated_count, 'row')} whose inputs are unchanged."
                )
            return rows[labelled.file_indices[rows].argsort(kind="stable")]
        if not len(rows := np.flatnonzero(self.tables.scored_mask & self._find_affected_rows())):
            raise InputError(
                "history=append lists new rows and those that new rows link to, and there are none. To score "
                "all rows, give the complete tables with history=replace."
            )
        self.notes.append(f"No scored row is new, so the output has the {len(rows):,} that new rows link to.")
        return rows

    def _find_affected_rows(self) -> Mask:
        """Return the nodes that a new row links to, or with edge labels the edges of the new rows' nodes."""
        tables = self.tables
        is_new = {"nodes": np.zeros(len(tables.ids), bool), "edges": np.zeros(tables.edge_count, bool)}
        for name in self._combiner.file_names:
            is_new[get_table_kind(name)][tables.get_table_slice(name)] = self._combiner.find_new_rows(name)
        is_affected = is_new["nodes"]
        if self.schema.layout.labelled == "nodes":
            is_new["edges"] |= is_affected[tables.edge_index].any(0)
        is_affected[tables.edge_index[:, is_new["edges"]]] = True
        return (
            is_affected if self.schema.layout.labelled == "nodes" else is_affected[tables.edge_index].any(0)
        )

    def _build_keys(self) -> Columns:
        tables, labelled, rows = self.tables, self._labelled, self._rows
        keys: Columns = {"id": tables.ids[rows]} if self.schema.layout.labelled == "nodes" else {}
        if labelled.create_keys().id_column:
            return keys
        if not keys:
            source_ids, target_ids = tables.ids[tables.edge_index[:, rows]]
            keys = {"row": labelled.table.rows[rows], "source": source_ids, "target": target_ids}
        names, file_indices = self._combiner.file_names.get(labelled.name, []), labelled.file_indices[rows]
        if len(names) < 2 or (file_indices == STORED_FILE_INDEX).any():
            return keys
        # A row number is unique only within its file.
        return {"file": np.array(names, object)[file_indices]} | keys

    def _attach_labels(self, connection: Any) -> KnownLabels:
        """Give the preprocessor the labels that may be inputs, and return them."""
        labelled, saved_schema, cells = self._labelled, self._combiner.saved_schema, self._label_cells
        if not (stored := self._stored):
            raise InputError(
                f"A run with dataset.label_features=true requires its copy of dataset.{labelled.name}, "
                f"and {self._run.directory.tables} lacks it. Restore that directory, or train again."
            )
        is_confirmed = np.zeros(len(self._stored_indices), bool)
        if self._combiner.is_appended:
            for name, texts in cells.items():
                stored_texts = np.append(stored.fetch_texts(stored.require_column(name, stored.key)), "")
                is_confirmed |= texts != stored_texts[self._stored_indices]
        if self._options.labels:
            confirmed = read_confirmed_labels(self._options.labels, labelled, self.tables, connection)
            self.notes += confirmed.notes
            for name, texts_by_row in confirmed.cells.items():
                cells[name][[*texts_by_row]], is_confirmed[[*texts_by_row]] = [*texts_by_row.values()], True
        # With dataset.blank_label=negative, only label_delay can tell a negative from a pending label.
        is_known = (self._stored_indices >= 0) | np.any([texts != "" for texts in cells.values()], 0)
        is_known[: len(labelled.table)] |= self.schema.label_delay is not None
        encoder = LabelEncoder(stored, saved_schema, self._run.metadata["dataset"]["arguments"])
        labels = encoder.encode_cells([*cells.values()]).select_rows(is_known)
        is_held_out = (self._read_set_indices() > 0) & ~is_confirmed
        self.preprocessor.attach_labels(self.tables, labels, is_held_out)
        self.notes += self._describe_confirmed_labels(labels, is_confirmed & labels.is_known)
        return labels.select_rows(find_usable_labels(self.schema, is_held_out))

    def _describe_confirmed_labels(self, labels: KnownLabels, is_confirmed: Mask) -> Iterator[str]:
        if not (label_count := int(is_confirmed.sum())):
            return
        counts, pending_count = format_count(label_count, "new label"), 0
        if self._run.task_class.has_threshold:
            counts += f", {int(labels.y[is_confirmed].sum()):,} of them {self._run.metadata['classes'][0]}"
        times = self.tables.get_times(self.schema.layout.labelled)
        if (
            times is not None
            and (scoring_times := compute_scoring_times(self.tables, self.schema)) is not None
        ):
            label_times = times[is_confirmed] + compute_effective_delay(self.schema)
            pending_count = int((label_times >= scoring_times[self._rows].max()).sum())
        pending_note = f" dataset.label_delay still hides {pending_count:,} of the {label_count:,}."
        yield f"The inputs include {counts}.{pending_note * bool(pending_count)}"
