"""The base class of encoders that distinguish relations, and the assignment of relations to edges."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.errors import InputError, suggest_names
from gnn_runner.nn.layer import Edges, Layer
from gnn_runner.nn.network import Network
from gnn_runner.nn.projection import Features, count_nodes
from gnn_runner.nn.stack import Stack
from gnn_runner.ops import CsrGraph

# The value of `model.relation` that selects the dataset's `edge_type`.
EDGE_TYPE_OPTION = "edge_type"


@dataclass(frozen=True)
class RelationEncoding:
    """Number a model's relations: those of the input edges, then their inverses, then the self-loops.

    Attributes:
        name: What defines the input edges' relations, or None if they all have one relation.
        input_count: The number of relations of the input edges.
        columns: The one-hot columns of `edge_attr` that define them, after relation 0 for a missing value.
        uses_edge_type: The dataset's `edge_type` defines them instead.
        directed: Each edge gets a reversed copy, with the inverse relation.
        self_loops: Each node gets a self-loop.
    """

    name: str | None
    input_count: int
    columns: Sequence[int]
    uses_edge_type: bool
    directed: bool
    self_loops: bool

    @classmethod
    def from_option(
        cls,
        relation: str,
        relations: Sequence[str] | None,
        edge_categories: dict[str, list[int]] | None,
        *,
        directed: bool,
        self_loops: bool,
    ) -> Self:
        """Resolve `model.relation`. "auto" is the first that the dataset has of the following.

        Args:
            relation: "edge_type", a key of `edge_categories`, "direction" for neither, or "auto".
            relations: The names of the values of the dataset's `edge_type`.
            edge_categories: For each categorical edge feature, its one-hot columns in `edge_attr`.
        """
        # A single relation distinguishes no edges.
        candidates: dict[str, list[int]] = {EDGE_TYPE_OPTION: []} if len(relations or ()) > 1 else {}
        candidates |= {**(edge_categories or {}), **({"direction": []} if directed else {})}
        name = next((key for key in candidates if relation.lower() in (key.lower(), "auto")), None)
        if name is None and relation != "auto":
            raise InputError(
                f"model.relation={relation} is no categorical feature or direction of this dataset's edges. "
                f"{suggest_names(relation, candidates)}"
            )
        columns = candidates[name] if name else []
        if relations and name == EDGE_TYPE_OPTION and not columns:
            return cls(name, len(relations), columns, True, directed, self_loops)
        return cls(name, len(columns) + 1, columns, False, directed, self_loops)

    @property
    def count(self) -> int:
        """The number of relations that the layers see."""
        return self.input_count * (1 + self.directed) + self.self_loops

    def build_typed_edges(
        self, edge_index: Tensor, num_nodes: int, edge_inputs: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return `edge_index` and `edge_type`: the input edges, any reversed edges, then any self-loops.

        Args:
            edge_inputs: The dataset's `edge_type` if `uses_edge_type`, and otherwise its `edge_attr`.
        """
        edge_type = self._read_edge_type(edge_index, edge_inputs)
        edges, types = [edge_index], [edge_type]
        if self.directed:
            edges, types = [edge_index, edge_index.flip(0)], [edge_type, edge_type + self.input_count]
        if self.self_loops:
            loops = torch.arange(num_nodes, device=edge_index.device)
            edges, types = [*edges, loops.expand(2, -1)], [*types, torch.full_like(loops, self.count - 1)]
        return torch.cat(edges, 1), torch.cat(types)

    def _read_edge_type(self, edge_index: Tensor, edge_inputs: Tensor | None) -> Tensor:
        if not (self.columns or self.uses_edge_type):
            return torch.zeros_like(edge_index[0])
        if edge_inputs is None:
            argument_name = "edge_type" if self.uses_edge_type else "edge_attr"
            raise InputError(f"The model requires {argument_name}, which holds its relations.")
        return edge_inputs if self.uses_edge_type else decode_one_hot_relations(edge_inputs[:, self.columns])


def decode_one_hot_relations(one_hot: Tensor) -> Tensor:
    """Return one plus the index of each row's non-zero column, or 0 for a row that has none."""
    max_values, category = one_hot.max(1)
    return torch.where(max_values > 0, category + 1, 0)


class RelationalNetwork(Network):
    """Stack `RelationalLayer`s that have `encoding.count` relations.

    The argument after `edge_index` is `edge_type` if the relations are the dataset's, and else `edge_attr`.
    """

    uses_sender_degree = False

    def __init__(self, layers: Stack | Iterable[Layer], encoding: RelationEncoding) -> None:
        super().__init__(layers)
        self.encoding, self.relation_column = encoding, encoding.name
        sources = dict.fromkeys(filter(None, [encoding.name, "direction" * encoding.directed]))
        self.notes = [
            f"{type(self).__name__}'s relations are by "
            f"{' and '.join(sources) or 'nothing: all edges are alike'}."
        ]

    def select_edge_inputs(self, graph: Data) -> Tensor | None:
        return graph.edge_type if self.encoding.uses_edge_type else graph.edge_attr

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> CsrGraph:
        endpoints, edge_type = self.encoding.build_typed_edges(edge_index, num_nodes, edge_attr)
        graph = self._first_conv.prepare(endpoints, num_nodes, edge_type)
        if not self.encoding.directed:
            return graph
        # The id `~i` marks the reverse of input edge `i`, so that an explainer's edge mask covers both.
        edge_count, order = edge_index.shape[1], graph.edge_ids
        assert order is not None
        is_reversed = (order >= edge_count) & (order < 2 * edge_count)
        return replace(graph, edge_ids=torch.where(is_reversed, ~(order - edge_count), order))

    def forward(self, x: Features, edge_index: Edges, edge_attr: Tensor | None = None) -> Tensor:
        if isinstance(edge_index, Tensor):
            edge_index, edge_attr = self.prepare(edge_index, count_nodes(x), edge_attr), None
        return super().forward(x, edge_index, edge_attr)
