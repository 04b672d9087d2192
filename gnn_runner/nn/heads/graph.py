"""The head for graph-level labels."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal, final

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_runner import ops
from gnn_runner.nn.encoder import Encoder
from gnn_runner.nn.heads.base import (
    DEFAULT_ENCODER_WIDTH,
    ReadoutHead,
    ReadoutOptions,
    reject_option,
    validate_output,
)
from gnn_runner.nn.inputs import ModelOutput, attach_auxiliary_loss, split_auxiliary_loss
from gnn_runner.nn.layer import LinearLayer, aggregate_neighbors
from gnn_runner.ops import CsrGraph

Pooling = Literal["max", "mean", "sum", "scaled_sum"]
# The factor of `scaled_sum`. Chemprop divides the sum by 100.
SUM_SCALE = 0.01


@final
class GraphHead(ReadoutHead):
    """Compute `linear(pool(ELU(network(...)))) × scale + shift`, of shape `[num_graphs, out_channels]`.

    Args:
        network: Any module that returns `[num_nodes, width]`.
        hidden: The width of a hidden layer between the pooling and the linear layer, or None for none.
        graph_channels: The number of each graph's own features, which are appended after the pooling.
    """

    pools_graphs = True

    def __init__(
        self,
        network: nn.Module,
        width: int,
        out_channels: int,
        pooling: Pooling = "max",
        shift: Sequence[float] = (0.0,),
        scale: Sequence[float] = (1.0,),
        hidden: int | None = None,
        graph_channels: int = 0,
    ) -> None:
        super().__init__(network, width, shift, scale)
        self.pooling = pooling
        self._skips_activation = isinstance(network, Encoder) and network.has_non_negative_output
        self._network_takes_batch = "batch" in inspect.signature(network.forward).parameters
        self._pools_sparse_output = (
            isinstance(network, Encoder) and network.has_sparse_output and network.output_width == width
        )
        self.hidden_layer = LinearLayer(width + graph_channels, hidden) if hidden else None
        self.read_out = LinearLayer(hidden or width + graph_channels, out_channels)

    @classmethod
    def validate_options(cls, options: ReadoutOptions) -> None:
        reject_option(options, "decoder", "graph")

    @classmethod
    def build_fields(
        cls, options: ReadoutOptions, class_count: int, output_transform: Mapping[str, Any], graph: Data
    ) -> dict[str, Any]:
        pooling = (options or {}).get("pooling") or "mean"
        arguments = {"out_channels": class_count, **output_transform, "pooling": pooling}
        if "graph_attr" in graph:
            # Without a hidden layer, a graph's own features could not interact with its structure.
            arguments |= {"graph_channels": graph.graph_attr.shape[1], "hidden": DEFAULT_ENCODER_WIDTH}
        if hidden := (options or {}).get("hidden"):
            arguments["hidden"] = hidden
        return {"pooling": arguments, "member_count": (options or {}).get("ensemble", 1)}

    def find_required_nodes(self, graph: Data, indices: Tensor) -> Tensor:
        return torch.isin(graph.batch, indices).nonzero()[:, 0]

    def prepare(self, batch: Tensor, num_graphs: int) -> CsrGraph:
        """Convert PyG's `batch` vector to a bipartite graph in which each graph receives from its nodes."""
        membership = CsrGraph.from_groups(batch, num_graphs)
        if self.pooling == "mean":
            return membership.with_mean_weights()
        weight = SUM_SCALE if self.pooling == "scaled_sum" else 1.0
        return membership.with_weights(self.scale.new_full((len(batch),), weight, device=batch.device))

    def forward(
        self,
        x: Any,
        edge_index: Any,
        *,
        batch: Tensor | CsrGraph,
        graph_attr: Tensor | None = None,
        **inputs: Tensor,
    ) -> ModelOutput:
        """Predict for each graph.

        Args:
            batch: PyG's graph index of each node, or the result of `prepare`.
            graph_attr: The graphs' own features, `[num_graphs, graph_channels]`.
        """
        membership = batch if isinstance(batch, CsrGraph) else self.prepare(batch, int(batch.max()) + 1)
        network: Any = self.network
        auxiliary_loss = None
        if self._pools_sparse_output:
            features = network.compute_sparse_output(x, edge_index, **inputs)
            pooled = self._pool_values(features.values, *features.get_pooling_groups(membership))
        else:
            if self._network_takes_batch:
                inputs["batch"] = membership.transposed[0].senders.long()
            outputs, auxiliary_loss = split_auxiliary_loss(network, network(x, edge_index, **inputs))
            validate_output(network, outputs, (membership.num_senders, self.width))
            pooled = self._pool_values(outputs, membership)
        pooled = pooled.view(-1, self.width)
        if graph_attr is not None:
            pooled = torch.cat([pooled, graph_attr], 1)
        if self.hidden_layer is not None:
            pooled = self.hidden_layer(pooled, ()).relu()
        logits = self._transform_output(self.read_out(pooled, ()))
        return attach_auxiliary_loss(logits, auxiliary_loss)

    def _pool_values(self, values: Tensor, groups: CsrGraph, lower_bound: Tensor | None = None) -> Tensor:
        if self.pooling != "max":
            return aggregate_neighbors(
                groups, values if self._skips_activation else ops.activate(values, "elu")
            )
        # ELU is monotonic, so it can be applied after the maximum, to fewer values.
        maxima = ops.neighbor_max(groups, values)
        return ops.activate(maxima if lower_bound is None else maxima.clamp(min=lower_bound), "elu")
