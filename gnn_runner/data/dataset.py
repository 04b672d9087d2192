"""A loaded dataset: its graphs, labels and split."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.ops import CsrGraph
from gnn_runner.storage import compute_digest
from gnn_runner.tasks import TaskName, get_task_class

if TYPE_CHECKING:
    from gnn_runner.data.tables.archive import TableFile

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

SIZE_KEYS = {"node": "nodes", "graph": "nodes", "row": "rows", "link": "links"}

# Above this fraction of non-zero features, a dense product is faster than the sparse one.
MAX_SPARSE_DENSITY = 0.2


@dataclass(frozen=True, eq=False)
class Dataset:
    """Graphs with a label on each node, on each graph, on each row of a table, or on pairs of nodes.

    Attributes:
        graphs: Each has `x`, `edge_index`, `y`, `train_mask`, `val_mask`, `test_mask`, and optionally
            `edge_attr`. A split sees only the graphs in which it has nodes, so a dataset that puts whole
            graphs in splits is inductive.
        task: For "multiclass", `y` is `[rows]` of class indices, -1 where missing. Otherwise it is
            `[rows, labels]`, NaN where missing: numbers for "regression", and else 0 and 1.
        classes: The name of each class or label. A binary task has its positive one, and `negative_class`.
        level: What the rows of `y` and of the masks are. For "graph", `graphs` has one entry, the disjoint
            union of them all, whose `batch` gives each node's graph. Molecules also have bit-packed
            `fingerprints`, and may have `graph_attr`, `[graphs, width]`, each graph's own features.
            For "row", a graph has `ends`, `[1 or 2, rows]`, the nodes of each row, and `row_attr`, the row's
            own features. For "link", `edge_index` has only the edges that carry messages, and `ends` has the
            links and as many negatives, with `y` 1 and 0. Training redraws its negatives from `candidates`,
            the `[2, nodes]` masks of sources and targets. `has_ordered_pairs`, `[1]`, is the original
            `directed`.
        directed: False when every edge is listed in both directions.
        synthetic: The data is generated, and results on it say so.
        preprocessing: What was done to the raw features. It is saved with the model.
        notes: What a user should know about how the files were read.
        source_digest: Replaces the content in `fingerprint`, so that all random splits of it share one.
        top_k: How many of the highest scores a binary task's precision and recall at k are taken over.
        node_types: The names of the values of each graph's `node_type`, `[nodes]`. Empty if it has none. Each
            type has its own columns of `x`, so a linear layer is one projection per type.
        labelled_type: For a `HeteroData`, the node type that has the labels. It is `node_types[0]`, and its
            nodes come first in each graph. The other nodes have missing labels and are in no split.
        relations: The names of the values of each graph's `edge_type`, `[edges]`. Empty if it has none. With
            several relations, `edge_attr` has their one-hot columns too, for models that read edge features.
        label_feature_names: The last columns of `row_attr`, which summarize the known labels of other rows.
        edge_names: The columns of `edge_attr`.
        edge_categories: For each categorical edge feature, its one-hot columns there.
        merged_edge_categories: The number of values of each of those whose rarer values share one column
            without the user having chosen a limit.
        split_name: The kind of split, where the options leave that open.
        split_index, split_count: Which of the dataset's folds or predefined splits this is, and their number.
            A single or random split has 0 and 1.
        is_cross_validation: The splits are folds, whose test sets partition the items.
        validation_errors: The errors that stop training, and that `inspect` only lists.
        has_degree_features: `x` is computed from the edges, because the nodes have no features.
        full_graph: For "link", the graph with its held-out edges, for prediction. None for tables.
        row_names: Each graph's name in a prediction table.
        files: The source tables of a custom dataset.
        is_memory_mapped: Its large tensors are mapped from the cache, so processes already share them.
    """

    graphs: tuple[Data, ...]
    task: TaskName
    classes: tuple[str, ...]
    level: Literal["node", "graph", "row", "link"] = "node"
    directed: bool = False
    synthetic: bool = False
    preprocessing: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    source_digest: str | None = None
    negative_class: str | None = None
    top_k: int | None = None
    node_types: tuple[str, ...] = ()
    labelled_type: str | None = None
    relations: tuple[str, ...] = ()
    label_feature_names: tuple[str, ...] = ()
    edge_names: tuple[str, ...] = ()
    edge_categories: dict[str, list[int]] = field(default_factory=dict)
    merged_edge_categories: dict[str, int] = field(default_factory=dict)
    split_name: str | None = None
    split_index: int = 0
    split_count: int = 1
    is_cross_validation: bool = False
    validation_errors: tuple[str, ...] = ()
    has_degree_features: bool = False
    full_graph: Data | None = None
    row_names: Any = None
    files: tuple["TableFile", ...] = ()
    is_memory_mapped: bool = False

    @property
    def num_features(self) -> int:
        return self.graphs[0].x.shape[1]

    @property
    def num_edge_features(self) -> int | None:
        edge_attr = self.graphs[0].edge_attr
        return None if edge_attr is None else edge_attr.shape[1]

    @property
    def num_nodes(self) -> int:
        return sum(graph.num_nodes for graph in self.graphs)

    @property
    def num_edges(self) -> int:
        return sum(graph.num_edges for graph in self.graphs)

    def get_labelled_indices(self, graph: Data, split: Split) -> Tensor:
        """Return the indices of the nodes, graphs or rows of `split` that have at least one label."""
        label_mask = get_task_class(self.task).get_labelled_mask(graph.y)
        return (graph[f"{split}_mask"] & label_mask).nonzero().flatten()

    def get_training_labels(self) -> Tensor:
        """Return the rows of `y` of all labelled training items."""
        return torch.cat([graph.y[self.get_labelled_indices(graph, "train")] for graph in self.graphs])

    def get_set_indices(self) -> Tensor:
        """Return the index in `SPLITS`, or -1, of each row of `y`, concatenated over the graphs."""
        masks = torch.cat([torch.stack([graph[f"{s}_mask"] for s in SPLITS]) for graph in self.graphs], 1)
        return masks.long().argmax(0).where(masks.any(0), -1)

    def get_split_sizes(self) -> dict[Split, dict[str, int]]:
        """Count each split's items. `unlabelled` counts nodes, graphs or rows, whichever have the labels."""
        sizes = {}
        for split in SPLITS:
            masks = [graph[f"{split}_mask"] for graph in self.graphs]
            row_count = sum(int(mask.sum()) for mask in masks)
            if self.level != "graph":
                graph_count, node_count = sum(bool(mask.any()) for mask in masks), row_count
            else:
                graph_count, node_count = row_count, int(masks[0][self.graphs[0].batch].sum())
            labelled_count = sum(len(self.get_labelled_indices(graph, split)) for graph in self.graphs)
            sizes[split] = {
                "graphs": graph_count,
                # Half of the pairs are negatives.
                SIZE_KEYS[self.level]: node_count // 2 if self.level == "link" else node_count,
                "unlabelled": row_count - labelled_count,
            }
        return sizes

    @cached_property
    def sparse_features(self) -> tuple[CsrGraph, ...] | None:
        """Each graph's features as a sparse matrix, if they are mostly zero."""
        # The choice changes the dropout masks, and later snapshots must not affect training.
        if self.level == "row" or (self.level == "link" and len(self.graphs) > 1):
            return None
        nonzero_count = sum(int(graph.x.count_nonzero()) for graph in self.graphs)
        if nonzero_count > MAX_SPARSE_DENSITY * self.num_nodes * self.num_features:
            return None
        return tuple(CsrGraph.from_matrix(graph.x) for graph in self.graphs)

    @cached_property
    def symmetrized(self) -> "Dataset":
        """The dataset with a reversed copy of every edge but the self-edges. Nothing is merged."""
        if not self.directed:
            return self
        return replace(self, graphs=tuple(map(_add_reversed_edges, self.graphs)), directed=False)

    def with_shuffled_edge_features(self) -> "Dataset":
        """Return a copy with `edge_attr` and `edge_type` permuted, as an ablation of the edge features."""
        graphs = [Data(**graph.to_dict()) for graph in self.graphs]
        for graph in graphs:
            order = torch.randperm(graph.num_edges, generator=torch.Generator().manual_seed(0))
            graph.update(select_edge_fields(graph, order) | {"edge_index": graph.edge_index})
        return replace(self, graphs=tuple(graphs), source_digest=self.fingerprint)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the data, which with the loader's options decides everything in the dataset."""
        return self.source_digest or compute_digest(self._serialize_content())

    def compute_label_digests(self) -> dict[str, str]:
        """Return digests that are equal for equal `labels`, and for an equal `split` of them."""
        labels = [graph.y.contiguous().numpy().data for graph in self.graphs]
        masks = [graph[f"{split}_mask"].numpy().tobytes() for graph in self.graphs for split in SPLITS]
        if self.level == "link":
            # The labels are the graph's edges. A split includes its links and the candidates for its
            # negatives, but not the drawn negatives, which differ between seeds that repeat the split.
            labels = [f"{self.task} {self.fingerprint}".encode()]
            for graph in self.graphs:
                links = graph.ends[:, graph.y[:, 0] == 1]
                masks += [
                    item.numpy().tobytes() for item in (links, graph.candidates, graph.has_ordered_pairs)
                ]
        return {"labels": compute_digest(labels), "split": compute_digest([*labels, *masks])}

    def _serialize_content(self) -> Iterator[bytes | memoryview]:
        yield json.dumps(
            [self.task, self.classes, self.directed, self.preprocessing], sort_keys=True
        ).encode()
        for graph in self.graphs:
            for name, tensor in sorted(graph.items()):
                yield f"{name} {tensor.dtype} {list(tensor.shape)}".encode()
                yield tensor.contiguous().numpy().data


def select_edge_fields(graph: Data, edges: Tensor) -> dict[str, Tensor]:
    """Select `edges`, a mask or indices, from `edge_index` and from any `edge_attr` and `edge_type`."""
    fields = {name: graph[name][edges] for name in ("edge_attr", "edge_type") if name in graph}
    return {"edge_index": graph.edge_index[:, edges], **fields}


def _add_reversed_edges(graph: Data) -> Data:
    fields = select_edge_fields(graph, graph.edge_index[0] != graph.edge_index[1])
    edge_index = torch.cat([graph.edge_index, fields.pop("edge_index").flip(0)], dim=1)
    fields = {name: torch.cat([graph[name], values]) for name, values in fields.items()}
    return Data(**graph.to_dict() | fields | {"edge_index": edge_index})


def create_split_masks(set_indices: Tensor) -> dict[str, Tensor]:
    """Create the three masks of a graph from each item's index in `SPLITS`, which may be -1."""
    return {f"{split}_mask": set_indices == index for index, split in enumerate(SPLITS)}
