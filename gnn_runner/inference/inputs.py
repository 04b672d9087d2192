"""The inputs of a saved model: its training dataset, or new files that are parsed in the same way."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, final

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.dataset import SPLITS, Dataset
from gnn_runner.data.label_features.features import KnownLabels
from gnn_runner.data.label_features.node_datasets import create_label_features
from gnn_runner.data.smiles import (
    SMILES_NAMES,
    find_id_column,
    find_smiles_column,
    get_feature_names,
    load_column_encoder,
    read_prediction_graph,
)
from gnn_runner.data.sources import load_recorded_dataset
from gnn_runner.data.tables.schema import ParseOptions, get_table_kind
from gnn_runner.data.tables.snapshots import Snapshot
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.errors import InputError
from gnn_runner.inference.drift import detect_drift
from gnn_runner.inference.history import History
from gnn_runner.inference.link_graph import LinkGraph
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.inference.source_graph import SourceGraph
from gnn_runner.inference.stored_tables import (
    find_stored_table,
    hash_rows,
    match_rows,
    read_label_cells,
    read_split_names,
    require_stored_table,
)
from gnn_runner.tasks import get_task_class
from gnn_runner.tasks.base import Columns

EMBEDDING_PREFIX = "embedding_"
# It imports nothing, and only returns an object that this process already holds.
_IN_MEMORY_LOADER = "gnn_runner.experiments.in_memory.load_dataset"


@dataclass(frozen=True)
class InputOptions:
    """Selects the inputs.

    Attributes:
        dataset: The options that name new files and specify their format.
        labels: A file of confirmed labels.
        latest_only: Of several files, only the last one's rows are new.
        lists_all_ids: List the history's rows too, if they have ids.
    """

    dataset: Mapping[str, Any] = field(default_factory=dict)
    trust_code: bool = False
    history: History | None = None
    check_ranges: bool = True
    labels: str | None = None
    latest_only: bool = False
    lists_all_ids: bool = False

    @property
    def has_new_table(self) -> bool:
        return any(get_table_kind(key) in ("edges", "nodes") for key in self.dataset)


@dataclass(frozen=True, eq=False)
class InferenceGraph:
    """One graph. `rows` are the indices of its outputs among the listed rows, or for links its nodes.

    An output that is not listed has the index `PredictionInputs.row_count`.
    """

    dataset: Dataset
    rows: Tensor
    snapshot: Snapshot | None = None


class PredictionInputs(ABC):
    """The graphs to score. `keys` are the columns that identify the scored rows."""

    keys: Columns
    notes: list[str]

    @property
    def row_count(self) -> int:
        return len(next(iter(self.keys.values())))

    @abstractmethod
    def iterate_graphs(self) -> Iterator[InferenceGraph]:
        """Yield the graphs that together score every row of `keys`."""

    @abstractmethod
    def get_annotations(self) -> Columns:
        """Return the columns that follow the predictions: each row's `split` and known label."""

    def get_id_columns(self) -> Columns:
        """Return `keys`, and any id column of the input that is not among them."""
        return self.keys

    def create_source_graph(self, graph: InferenceGraph) -> SourceGraph:
        """Return the input from which `graph` was built."""
        return SourceGraph(graph.dataset)

    def build_link_graph(self, uses_held_out_edges: bool = True) -> LinkGraph:
        """Return the graph of a link prediction run, with or without messages on its held-out edges."""
        raise NotImplementedError(f"{type(self).__name__} does not support link prediction.")


@final
class MoleculeInputs(PredictionInputs):
    """A new table of molecules, or the run's stored copy."""

    def __init__(self, run: SavedRun, overrides: Mapping[str, Any], connection: Any) -> None:
        preprocessing, self._run = run.metadata["preprocessing"], run
        self._stored = find_stored_table(run, "path", connection)
        name = overrides.get("smiles") or preprocessing.get("smiles", "smiles")
        options = ParseOptions(
            **{
                key: value
                for key in ("encoding", "separator")
                if (value := overrides.get(key, preprocessing.get(key)))
            }
        )
        if "path" in overrides:
            table = SourceTable(
                connection, "dataset.path", overrides["path"], options.get_text_options([name, *SMILES_NAMES])
            )
        else:
            table = require_stored_table(run, "path", self._stored)
        self._table, self._column = table, find_smiles_column(table, overrides.get("smiles"), name)
        id_name = overrides.get("id") or table.find_column(preprocessing.get("id") or "")
        self._id_column = find_id_column(table, id_name, [self._column, *preprocessing.get("labels", ())])
        self._union, self._rows, self.notes = read_prediction_graph(table, self._column, preprocessing)
        if "path" in overrides and (encoder := load_column_encoder(preprocessing)):
            for feature, values in encoder.parse_table(table):
                self.notes += detect_drift(table, feature, values, is_strict=False)
        self.keys = {"row": table.rows, "smiles": table.fetch_texts(self._column)}

    def get_annotations(self) -> Columns:
        preprocessing, table, stored = self._run.metadata["preprocessing"], self._table, self._stored
        indices = np.full(len(table), -1)
        if stored:
            names = get_feature_names(preprocessing)
            indices = match_rows(
                hash_rows(table, [self._column, *names]), hash_rows(stored, [preprocessing["smiles"], *names])
            )
        sources = [(table, np.arange(len(table))), (stored, indices)]
        columns = {"split": read_split_names(self._run, stored, indices)}
        columns |= read_label_cells(preprocessing.get("labels", ["label"]), sources)
        return columns | self._read_id_column([*columns, "prediction", "probability_"])

    def get_id_columns(self) -> Columns:
        return self.keys | self._read_id_column([EMBEDDING_PREFIX])

    def _read_id_column(self, reserved_prefixes: Sequence[str]) -> Columns:
        if not (name := self._id_column):
            return {}
        is_reserved = name.lower().startswith((*reserved_prefixes, *self.keys))
        return {f"{name} (input)" if is_reserved else name: self._table.fetch_texts(name)}

    def iterate_graphs(self) -> Iterator[InferenceGraph]:
        union, rows = self._union, self._rows
        yield InferenceGraph(
            create_unlabelled_dataset(self._run, union, len(rows), "graph", directed=False), rows
        )


@final
class BuiltInInputs(PredictionInputs):
    """The run's dataset, loaded again. Graphs, or nodes of the labelled type, are indexed throughout."""

    def __init__(self, run: SavedRun, trust_code: bool) -> None:
        record, self.notes = run.metadata["dataset"], []
        self.dataset = dataset = load_recorded_dataset(
            record, trust_code or record["name"] == _IN_MEMORY_LOADER
        )
        if dataset.fingerprint != record["fingerprint"]:
            raise InputError(f"The files of dataset={run.result.dataset} are not those that the run had.")
        self._is_listed = torch.cat([self._find_listed_rows(graph) for graph in dataset.graphs]).numpy()
        self.keys = {"row" if dataset.level == "graph" else "id": np.arange(self._is_listed.sum())}
        if dataset.row_names is not None:
            self.keys["smiles"] = dataset.row_names.astype(object)

    def get_annotations(self) -> Columns:
        dataset = self.dataset
        split_names = np.array([*SPLITS, None], object)[dataset.get_set_indices().numpy()]
        y = torch.cat([graph.y for graph in dataset.graphs]).numpy()
        labels = get_task_class(dataset.task).build_label_columns(y, dataset.classes, dataset.negative_class)
        return {name: values[self._is_listed] for name, values in {"split": split_names, **labels}.items()}

    def build_link_graph(self, uses_held_out_edges: bool = True) -> LinkGraph:
        dataset = self.dataset
        (graph,), is_link = dataset.graphs, dataset.graphs[0].y[:, 0] == 1
        assert dataset.full_graph is not None
        return LinkGraph(
            dataset.full_graph if uses_held_out_edges else graph,
            dataset.directed,
            np.arange(graph.num_nodes),
            graph.ends[:, is_link].numpy(),
            dataset.get_set_indices()[is_link].numpy(),
        )

    def iterate_graphs(self) -> Iterator[InferenceGraph]:
        rows = torch.from_numpy(np.where(self._is_listed, self._is_listed.cumsum() - 1, self.row_count))
        graphs = self.dataset.graphs
        for graph, graph_rows in zip(graphs, rows.split([len(graph.y) for graph in graphs]), strict=True):
            yield InferenceGraph(replace(self.dataset, graphs=(graph,)), graph_rows)

    def create_source_graph(self, graph: InferenceGraph) -> SourceGraph:
        names = {"node_types": self.dataset.node_types, "relations": self.dataset.relations}
        dataset, (data,) = replace(graph.dataset, **names), graph.dataset.graphs  # type: ignore[arg-type]
        if dataset.level == "graph":
            return SourceGraph(dataset)
        ids = graph.rows
        if dataset.labelled_type:
            type_indices = torch.arange(len(ids)) - torch.searchsorted(data.node_type, data.node_type)
            ids = ids.where(data.node_type == 0, type_indices)
        if not dataset.label_feature_names:
            return SourceGraph(dataset, ids.numpy())
        labels = KnownLabels(data.y.numpy(), dataset.classes).select_rows(data.train_mask.numpy())
        return SourceGraph(dataset, ids.numpy(), create_label_features(dataset, data), labels)

    def _find_listed_rows(self, graph: Data) -> Tensor:
        if self.dataset.labelled_type and self.dataset.level != "link":
            return graph.node_type == 0
        return torch.ones(len(graph.y), dtype=torch.bool)


def create_unlabelled_dataset(
    run: SavedRun, graph: Data, row_count: int, level: Any, directed: bool
) -> Dataset:
    """Wrap `graph` in a dataset with the task of `run` and placeholder labels."""
    graph.y = torch.zeros(row_count)
    task, classes, negative_class = (run.metadata[key] for key in ("task", "classes", "negative_class"))
    return Dataset((graph,), task, tuple(classes), level, directed, negative_class=negative_class)
