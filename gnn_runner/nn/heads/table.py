"""The head for labels on the rows of a node table or an edge table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, final

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data

from gnn_runner.nn.encoder import Encoder
from gnn_runner.nn.heads.base import ReadoutHead, ReadoutOptions, reject_option, validate_output
from gnn_runner.nn.heads.neighbors import average_neighbors, select_neighbors
from gnn_runner.nn.inputs import ModelInputs, ModelOutput, attach_auxiliary_loss, split_auxiliary_loss
from gnn_runner.nn.layer import LinearLayer, aggregate_neighbors
from gnn_runner.nn.projection import create_glorot_parameter, project_features
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import find_unique_indices

# `decode_outputs` bounds its memory with these: the values per chunk, and the activations assumed per row.
VALUES_PER_CHUNK, ACTIVATIONS_PER_ROW = 2**27, 256


@dataclass(frozen=True)
class RowTargets:
    """Implement `Targets` for table rows.

    Attributes:
        nodes: The distinct endpoints and neighbors of the rows, in ascending order.
        node_features: The input features of `nodes`.
        incidence: Each row receives from `index in nodes × endpoints per row + endpoint index`.
        row_attr: The rows' own features, `[num_rows, row_dim]`.
        neighbors: The result of `select_neighbors`, with indices in `nodes` as its senders.
        is_subgraph: The encoder runs on a subgraph, so `nodes` are its first output rows.
    """

    nodes: Tensor
    node_features: Tensor
    incidence: CsrGraph
    row_attr: Tensor
    neighbors: CsrGraph | None = None
    is_subgraph: bool = False

    def to(self, device: torch.device) -> "RowTargets":
        nodes, features, row_attr = (t.to(device) for t in (self.nodes, self.node_features, self.row_attr))
        neighbors = None if self.neighbors is None else self.neighbors.to(device)
        return RowTargets(nodes, features, self.incidence.to(device), row_attr, neighbors, self.is_subgraph)

    def attach_to(self, inputs: ModelInputs, device: torch.device) -> tuple[ModelInputs, None]:
        rows = replace(self.to(device), is_subgraph=inputs.output_count is not None)
        return replace(inputs, kwargs=inputs.kwargs | {"rows": rows}), None


@final
class TableHead(ReadoutHead):
    """Apply one hidden layer to a row's own features and to its endpoints' features and encoder outputs.

    A row is a node or an edge. The endpoints' features also bypass the encoder, because an encoder averages
    them with those of their neighbors. With an observation window, the layer also gets their means over each
    group of the row's own neighbors.

    Args:
        width: The number of output columns of `network`.
        in_channels: The number of node features.
        row_dim: The number of a row's own features.
        ends: The number of endpoints of a row: 1 for a node, 2 for an edge.
        hidden: The width of the hidden layer.
        neighbor_groups: The number of combinations of a relation and a direction in a row's neighbors.
            They are not read if `network` reads no edges, so that an MLP stays a baseline without the graph.
    """

    def __init__(
        self,
        network: nn.Module,
        width: int,
        out_channels: int,
        *,
        in_channels: int,
        row_dim: int,
        ends: int,
        hidden: int,
        neighbor_groups: int = 0,
        shift: Sequence[float] = (0.0,),
        scale: Sequence[float] = (1.0,),
    ) -> None:
        super().__init__(network, width, shift, scale)
        if neighbor_groups and isinstance(network, Encoder) and network.hop_count == 0:
            neighbor_groups = 0
        fans = {"fan_in": (ends + neighbor_groups) * (width + in_channels) + row_dim, "fan_out": hidden}
        self.end_weight = create_glorot_parameter(width + in_channels, ends * hidden, **fans)
        self.row_weight = create_glorot_parameter(row_dim, hidden, **fans) if row_dim else None
        self._neighbor_width = neighbor_groups * (width + in_channels)
        self.neighbor_weight = (
            create_glorot_parameter(self._neighbor_width, hidden, **fans) if neighbor_groups else None
        )
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.read_out = LinearLayer(hidden, out_channels)

    @classmethod
    def validate_options(cls, options: ReadoutOptions) -> None:
        reject_option(options, "pooling", "row")
        reject_option(options, "decoder", "row")
        reject_option(options, "ensemble", "row")

    @classmethod
    def build_fields(
        cls, options: ReadoutOptions, class_count: int, output_transform: Mapping[str, Any], graph: Data
    ) -> dict[str, Any]:
        arguments = {
            "out_channels": class_count,
            **output_transform,
            "in_channels": graph.x.shape[1],
            "row_dim": graph.row_attr.shape[1],
            "ends": len(graph.ends),
            "hidden": (options or {}).get("hidden") or cls.get_encoder_width(options, class_count),
        }
        if "neighbors" in graph:
            arguments["neighbor_groups"] = graph.neighbor_offsets.shape[1] - 1
        return {"rows": arguments}

    def find_required_nodes(self, graph: Data, indices: Tensor) -> Tensor:
        nodes = graph.ends[:, indices].flatten()
        if self._neighbor_width:
            nodes = torch.cat([nodes, select_neighbors(graph, indices).senders])
        return find_unique_indices(nodes, graph.num_nodes)[0].long()

    def prepare_targets(self, graph: Data, indices: Tensor) -> RowTargets:
        neighbors = select_neighbors(graph, indices) if self._neighbor_width else None
        return self.prepare(graph.x, graph.ends[:, indices], graph.row_attr[indices], neighbors)

    def prepare(
        self, x: Tensor, endpoints: Tensor, row_attr: Tensor, neighbors: CsrGraph | None = None
    ) -> RowTargets:
        """Prepare rows from their `endpoints`, `[ends, num_rows]`, and `row_attr`, `[num_rows, row_dim]`.

        Args:
            neighbors: The result of `select_neighbors`, if the head has `neighbor_groups`.
        """
        if neighbors is None:
            nodes, inverse = endpoints.unique(return_inverse=True)
        else:
            nodes, inverse = torch.cat([endpoints.flatten(), neighbors.senders]).unique(return_inverse=True)
            inverse, senders = inverse[: endpoints.numel()].view_as(endpoints), inverse[endpoints.numel() :]
            neighbors = CsrGraph(neighbors.offsets, senders.int(), len(nodes), neighbors.weights)
        (end_count, row_count), device = endpoints.shape, endpoints.device
        senders = (inverse.T * end_count + torch.arange(end_count, device=device)).flatten()
        offsets = torch.arange(row_count + 1, dtype=torch.int32, device=device) * end_count
        incidence = CsrGraph(offsets, senders.int(), len(nodes) * end_count, x.new_ones(len(senders), 1))
        return RowTargets(nodes, x[nodes], incidence, row_attr, neighbors)

    def forward(self, x: Any, edge_index: Any, *, rows: RowTargets, **inputs: Tensor) -> ModelOutput:
        """Predict for `rows`, the result of `prepare`. The output is `[num_rows, out_channels]`."""
        outputs, auxiliary_loss = split_auxiliary_loss(self.network, self.network(x, edge_index, **inputs))
        if not rows.is_subgraph:
            validate_output(self.network, outputs, (len(x), self.width))
            outputs = outputs[rows.nodes]
        return attach_auxiliary_loss(self._score_rows(outputs[: len(rows.nodes)], rows), auxiliary_loss)

    def decode_outputs(
        self, get_outputs: Callable[[Tensor], Tensor], graph: Data, indices: Tensor, device: torch.device
    ) -> Tensor:
        row_width = ACTIVATIONS_PER_ROW + graph.row_attr.shape[1] + self._neighbor_width
        chunk_size, scores = max(1, VALUES_PER_CHUNK // row_width), []
        for chunk in indices.split(chunk_size):
            rows = self.prepare_targets(graph, chunk)
            scores.append(self._score_rows(get_outputs(rows.nodes).to(device), rows.to(device)))
        return torch.cat(scores)

    def _score_rows(self, outputs: Tensor, rows: RowTargets) -> Tensor:
        # Nodes are projected before they are gathered, because there are far more edges than nodes.
        features = torch.cat([functional.elu(outputs), rows.node_features], 1)
        projected = project_features(features, self.end_weight)
        hidden = (
            aggregate_neighbors(rows.incidence, projected.view(-1, len(self.hidden_bias))) + self.hidden_bias
        )
        if self.row_weight is not None:
            hidden = hidden + project_features(rows.row_attr, self.row_weight)
        if self.neighbor_weight is not None:
            assert rows.neighbors is not None, "The rows of a head with neighbor_groups need neighbors."
            means = average_neighbors(rows.neighbors, features, len(hidden))
            hidden = hidden + project_features(means, self.neighbor_weight)
        return self._transform_output(self.read_out(hidden.relu(), ()))
