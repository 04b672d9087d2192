"""Tabular features of a graph dataset, for tree ensembles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner import ops
from gnn_runner.data.dataset import Dataset, Split
from gnn_runner.errors import InputError
from gnn_runner.nn.heads.neighbors import select_neighbors
from gnn_runner.nn.layer import aggregate_neighbors
from gnn_runner.nn.relational import RelationEncoding, decode_one_hot_relations
from gnn_runner.ops import CsrGraph

Aggregate = Literal["mean", "max", "min", "difference"]


class FeatureOptions(NamedTuple):
    """Holds the `model` options that select the features. `TreeEnsemble` describes them."""

    hops: int | Literal["auto"] = "auto"
    aggregates: tuple[Aggregate, ...] | Literal["all"] = ("mean",)
    relation: str = "auto"


class EdgeGroup(NamedTuple):
    """Selects a node's incoming or outgoing edges of one relation, or one group of a row's `neighbors`."""

    kind: Literal["incoming", "outgoing", "window"]
    number: NonNegativeInt


class Neighborhood(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """Specifies the features of one `group` of edges.

    They are the degree, each aggregate of the neighbors' `node_columns` of `x`, the mean of the edges'
    `edge_columns` of `edge_attr`, and the mean of the neighbors' own features for each of `next_hops`.
    """

    group: EdgeGroup
    node_columns: list[NonNegativeInt]
    edge_columns: list[NonNegativeInt]
    next_hops: list["Neighborhood"]


class FeatureSpec(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """Specifies the input columns of the trees. It is fitted on the training rows, and saved with the model.

    Attributes:
        endpoints: The neighborhoods of a scored node, or of each node of a row. Empty for graph labels.
        window: The neighborhoods that a row has at its own scoring time.
        relation_count: The number of relations, which is 1 if the edges are not distinguished.
        relation_columns: The one-hot columns of `edge_attr` that define the relations after relation 0.
            Empty if `edge_type` defines them.
    """

    endpoints: list[list[Neighborhood]] = []
    window: list[Neighborhood] = []
    aggregates: list[Aggregate] = []
    relation_count: PositiveInt = 1
    relation_columns: list[NonNegativeInt] = []

    @classmethod
    def fit(cls, dataset: Dataset, options: FeatureOptions) -> Self:
        """Select the neighborhoods that the training rows of `dataset` have."""
        if dataset.level == "graph":
            return cls()
        encoding = _resolve_relations(dataset, options)
        spec = cls(
            aggregates=list(get_args(Aggregate) if options.aggregates == "all" else options.aggregates),
            relation_count=encoding.input_count,
            relation_columns=list(encoding.columns),
        )
        hop_count = (2 if dataset.node_types else 1) if options.hops == "auto" else options.hops
        first_graph, selector = dataset.graphs[0], _NeighborhoodSelector(dataset, spec.relation_count)
        window_count = first_graph.neighbor_offsets.shape[1] - 1 if "neighbors" in first_graph else 0
        window_groups = [EdgeGroup("window", number) for number in range(window_count)]
        for graph in dataset.graphs:
            if len(indices := dataset.get_labelled_indices(graph, "train")):
                index = _EdgeIndex(graph, spec)
                for endpoint, nodes in enumerate(_get_endpoints(graph, indices)):
                    selector.add_paths(index, nodes.unique(), (endpoint,), hop_count)
                selector.add_paths(index, indices, (), hop_count, window_groups)
        endpoint_count = len(first_graph.ends) if "ends" in first_graph else 1
        endpoints = [selector.build_neighborhoods((endpoint,)) for endpoint in range(endpoint_count)]
        window = selector.build_neighborhoods((), window_groups)
        return spec.model_copy(update={"endpoints": endpoints, "window": window})

    def build_matrix(self, graph: Data, indices: Tensor | None = None) -> Tensor:
        """Build `[len(indices), feature_count]` for the nodes, graphs or rows `indices`, by default all."""
        if not self.endpoints:
            return _build_graph_features(graph)[slice(None) if indices is None else indices]
        if indices is None:
            indices = torch.arange(graph.ends.shape[1] if "ends" in graph else len(graph.x))
        index, columns = _EdgeIndex(graph, self), []
        for nodes, neighborhoods in zip(_get_endpoints(graph, indices), self.endpoints, strict=True):
            # Many rows can share a node, whose features are computed once.
            distinct_nodes, inverse = nodes.unique(return_inverse=True)
            blocks = self._iterate_blocks(index, distinct_nodes, neighborhoods, graph.x[distinct_nodes])
            columns += [graph.x[nodes], *(block[inverse] for block in blocks)]
        if self.window:
            columns += self._iterate_blocks(index, indices, self.window, graph.x[graph.ends[0, indices]])
        return torch.cat([*columns, graph.row_attr[indices]] if "row_attr" in graph else columns, 1)

    def _iterate_blocks(
        self,
        index: "_EdgeIndex",
        receivers: Tensor,
        neighborhoods: Sequence[Neighborhood],
        receiver_x: Tensor,
    ) -> Iterator[Tensor]:
        """Yield the column blocks of the nodes or rows `receivers`, whose features are `receiver_x`."""
        for neighborhood in neighborhoods:
            edges = index.select_edges(receivers, neighborhood.group)
            adjacency, neighbor_x = edges.adjacency.with_mean_weights(), index.graph.x[edges.neighbors]
            yield adjacency.degrees.unsqueeze(1).float()
            if columns := neighborhood.node_columns:
                values, receiver_values = (_select_columns(x, columns) for x in (neighbor_x, receiver_x))
                yield from _compute_aggregates(self.aggregates, adjacency, values, receiver_values)
            if columns := neighborhood.edge_columns:
                incidence = replace(adjacency, senders=edges.ids, num_senders=index.graph.num_edges)
                yield aggregate_neighbors(incidence, index.graph.edge_attr)[:, columns]
            for block in self._iterate_blocks(index, edges.neighbors, neighborhood.next_hops, neighbor_x):
                yield aggregate_neighbors(adjacency, block)


def _compute_aggregates(
    names: Sequence[Aggregate], adjacency: CsrGraph, values: Tensor, receiver_values: Tensor
) -> list[Tensor]:
    """Aggregate the senders' `values`, with zeros for a receiver that has no edges."""
    compute_mean = cache(lambda: aggregate_neighbors(adjacency, values))
    functions: dict[Aggregate, Callable[[], Tensor]] = {
        "mean": compute_mean,
        "max": lambda: ops.neighbor_max(adjacency, values),
        "min": lambda: -ops.neighbor_max(adjacency, -values),
        "difference": lambda: (receiver_values - compute_mean()) * (adjacency.degrees > 0).unsqueeze(1),
    }
    return [functions[name]() for name in names]


class _Edges(NamedTuple):
    """Holds one group of edges of some receivers.

    Attributes:
        adjacency: Its senders are indices into `neighbors`, the distinct nodes.
        ids: Each edge's column in `edge_index`. Empty for a window, whose edges are not in the graph.
    """

    adjacency: CsrGraph
    neighbors: Tensor
    ids: Tensor


class _EdgeIndex:
    """Groups the edges of `graph` by node, relation and direction."""

    def __init__(self, graph: Data, spec: FeatureSpec) -> None:
        self.graph, self._spec = graph, spec
        self._ids_by_kind: dict[str, CsrGraph] = {}

    def select_edges(self, receivers: Tensor, group: EdgeGroup) -> _Edges:
        """Select the edges of `receivers`, which are rows for a window and otherwise nodes."""
        graph, relation_count, node_count = self.graph, self._spec.relation_count, len(self.graph.x)
        if group.kind == "window":
            bounds = graph.neighbor_offsets[:, group.number : group.number + 2]
            window = Data(neighbors=graph.neighbors, neighbor_offsets=bounds, num_nodes=node_count)
            selection = select_neighbors(window, receivers)
            senders, ids = selection.senders.long(), selection.senders[:0]
        else:
            sender_side = int(group.kind == "outgoing")
            if group.kind not in self._ids_by_kind:
                keys = graph.edge_index[1 - sender_side] * relation_count + self._read_relations()
                self._ids_by_kind[group.kind] = CsrGraph.from_groups(keys, node_count * relation_count)
            selection = self._ids_by_kind[group.kind].select(receivers * relation_count + group.number)
            ids = selection.senders
            senders = graph.edge_index[sender_side].index_select(0, ids).long()
        neighbor_mask = torch.zeros(node_count, dtype=torch.bool).index_fill_(0, senders, True)
        ranks, neighbors = neighbor_mask.cumsum(0, dtype=torch.int32) - 1, neighbor_mask.nonzero()[:, 0]
        return _Edges(
            CsrGraph(selection.offsets, ranks.index_select(0, senders), len(neighbors)), neighbors, ids
        )

    def _read_relations(self) -> Tensor | int:
        if columns := self._spec.relation_columns:
            return decode_one_hot_relations(self.graph.edge_attr[:, columns])
        return self.graph.edge_type if self._spec.relation_count > 1 else 0


# An endpoint's index unless the path starts at a window, and then one `EdgeGroup` per hop.
_Path = tuple[int | EdgeGroup, ...]


class _NeighborhoodSelector:
    """Finds the paths of edge groups that start at the training rows, and the columns that vary on each.

    In a typed graph most paths do not occur, and a neighbor has only the columns of its own type. Without
    types and relations, nothing is omitted.
    """

    def __init__(self, dataset: Dataset, relation_count: int) -> None:
        self._groups = [
            EdgeGroup(kind, relation)
            for relation in range(relation_count)
            for kind in ("incoming", "outgoing")
            if kind == "incoming" or dataset.directed
        ]
        self._omits_columns = relation_count > 1 or bool(dataset.node_types)
        # The minimum and the maximum of each column, `[2, width]`.
        self._node_ranges: dict[_Path, Tensor] = {}
        self._edge_ranges: dict[_Path, Tensor] = {}

    def add_paths(
        self,
        index: _EdgeIndex,
        receivers: Tensor,
        path: _Path,
        hop_count: int,
        first_groups: Sequence[EdgeGroup] | None = None,
    ) -> None:
        """Record what lies within `hop_count` hops of `receivers`, which are at the end of `path`."""
        graph, groups = index.graph, self._groups if first_groups is None else first_groups
        for group in groups if hop_count else ():
            next_path, neighbors, ids = (*path, group), receivers[:0], receivers[:0]
            if self._omits_columns:
                _, neighbors, ids = index.select_edges(receivers, group)
                if not len(neighbors):
                    continue
            self._update_ranges(self._node_ranges, next_path, graph.x[neighbors])
            if graph.edge_attr is not None and group.kind != "window":
                self._update_ranges(self._edge_ranges, next_path, graph.edge_attr.index_select(0, ids))
            self.add_paths(index, neighbors, next_path, hop_count - 1)

    def build_neighborhoods(
        self, path: _Path, first_groups: Sequence[EdgeGroup] | None = None
    ) -> list[Neighborhood]:
        """Build the neighborhoods of the receivers at the end of `path`."""
        return [
            Neighborhood(
                group=group,
                node_columns=_find_varying_columns(self._node_ranges[next_path]),
                edge_columns=_find_varying_columns(self._edge_ranges.get(next_path, torch.empty(2, 0))),
                next_hops=self.build_neighborhoods(next_path),
            )
            for group in (self._groups if first_groups is None else first_groups)
            if (next_path := (*path, group)) in self._node_ranges
        ]

    def _update_ranges(self, ranges: dict[_Path, Tensor], path: _Path, values: Tensor) -> None:
        if not self._omits_columns:
            values = torch.tensor([[-torch.inf], [torch.inf]]).expand(2, values.shape[1])
        values = torch.cat([ranges.get(path, values[:0]), values])
        ranges[path] = torch.stack([values.amin(0), values.amax(0)])


def validate_feature_options(options: FeatureOptions, dataset: Dataset) -> None:
    """Raise `InputError` if one of `options` does not apply to `dataset`."""
    for name, value in options._asdict().items():
        # "all" is the aggregates that apply, which may be none.
        if value == FeatureOptions._field_defaults[name] or (name, value) == ("aggregates", "all"):
            continue
        if dataset.level == "graph":
            raise InputError(f"model.{name} applies to labels on nodes or rows, but these are on graphs.")
        if options.hops == 0 and name != "hops":
            raise InputError(f"model.{name} has no effect with model.hops=0.")
    _resolve_relations(dataset, options)


def _resolve_relations(dataset: Dataset, options: FeatureOptions) -> RelationEncoding:
    # A categorical column multiplies the feature count, so "auto" does not select one.
    categories = None if options.relation.lower() == "auto" else dataset.edge_categories
    return RelationEncoding.from_option(
        options.relation, dataset.relations, categories, directed=True, self_loops=False
    )


def build_examples(spec: FeatureSpec, dataset: Dataset, split: Split) -> tuple[Tensor, Tensor]:
    """Build the features `[labelled_row_count, feature_count]` and the labels of `split`."""
    chunks = [
        (spec.build_matrix(graph, indices), graph.y[indices])
        for graph in dataset.graphs
        if len(indices := dataset.get_labelled_indices(graph, split))
    ]
    if not chunks:
        raise InputError(f"The dataset has no labels in its {split} split.")
    x_chunks, y_chunks = zip(*chunks, strict=True)
    return chunks[0] if len(chunks) == 1 else (torch.cat(x_chunks), torch.cat(y_chunks))


def _get_endpoints(graph: Data, indices: Tensor) -> Tensor:
    """Return the nodes `[1 or 2, len(indices)]` of the scored nodes or rows `indices`."""
    return graph.ends[:, indices] if "ends" in graph else indices[None]


def _select_columns(values: Tensor, columns: list[int]) -> Tensor:
    return values if len(columns) == values.shape[1] else values[:, columns]


def _find_varying_columns(ranges: Tensor) -> list[int]:
    return (ranges[0] < ranges[1]).nonzero()[:, 0].tolist()


def _build_graph_features(union: Data) -> Tensor:
    """Return each graph's molecular fingerprint, or else the sum of its node features, and `graph_attr`."""
    if "fingerprints" in union:
        x = torch.from_numpy(np.unpackbits(union.fingerprints.numpy(), axis=1)).float()
    else:
        x = union.x.new_zeros(len(union.y), union.x.shape[1]).index_add_(0, union.batch, union.x)
    return torch.cat([x, union.graph_attr], 1) if "graph_attr" in union else x
