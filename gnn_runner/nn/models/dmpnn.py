"""Chemprop's directed message passing neural network (D-MPNN)."""

from typing import cast, final

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate
from gnn_runner.nn.encoder import Encoder
from gnn_runner.nn.inputs import ModelInputs
from gnn_runner.nn.layer import LinearLayer, aggregate_neighbors
from gnn_runner.nn.models.dmpnn_plan import MessagePlan
from gnn_runner.nn.projection import Features, ResettableModule, count_nodes, project_features
from gnn_runner.ops.activation import Activation
from gnn_runner.validation import validate_arguments


@final
class DMPNN(Encoder, ResettableModule):
    """Apply the D-MPNN of Yang et al. (2019), whose hidden states are on directed edges v → w.

        g_vw = (x_v ‖ e_vw) W_i;    h_vw = ReLU(g_vw)
        `layers - 1` times:  h_vw = dropout(ReLU(g_vw + Σ_{k → v, k ≠ w} h_kv W_h))
        h_v = dropout(ReLU((x_v ‖ Σ_{k → v} h_kv) W_o + b))

    Args:
        edge_dim: The width of e, or None if the graph has no edge features.
        layers: Chemprop's depth, which is the radius of the receptive field.
        activation: Replaces ReLU.
        pooled: A head follows, so the output is h_v. Otherwise a linear layer maps h_v to `out_channels`.
    """

    is_native = True
    uses_sender_degree = False

    @validate_arguments
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        edge_dim: Count | None = None,
        *,
        layers: Count = 3,
        hidden: Count = 300,
        dropout: DropoutRate = 0.0,
        activation: Activation = "relu",
        pooled: bool = False,
    ) -> None:
        super().__init__()
        self.hop_count, self.output_width = layers, out_channels
        self.layer_count, self.dropout, self.edge_dim = layers, dropout, edge_dim
        self.activation = activation
        self.has_non_negative_output = pooled and activation == "relu"
        # W_i and W_o are split by input, so that atoms are projected once and not once per bond.
        width = out_channels if pooled else hidden
        self.sender_weight = nn.Parameter(torch.empty(in_channels, hidden))
        self.edge_weight = nn.Parameter(torch.empty(edge_dim, hidden)) if edge_dim else None
        self.message_weight = nn.Parameter(torch.empty(hidden, hidden)) if layers > 1 else None
        self.root_weight = nn.Parameter(torch.empty(in_channels, width))
        self.incoming_weight = nn.Parameter(torch.empty(hidden, width))
        self.bias = nn.Parameter(torch.empty(width))
        self._fan_ins = {
            **dict.fromkeys(("sender_weight", "edge_weight"), in_channels + (edge_dim or 0)),
            "message_weight": hidden,
            **dict.fromkeys(("root_weight", "incoming_weight", "bias"), in_channels + hidden),
        }
        self.reset_parameters()
        self.output_layer = None if pooled else LinearLayer(hidden, out_channels)

    def initialize_parameter(self, name: str, parameter: Tensor) -> None:
        """Use the initialization of `nn.Linear`, as Chemprop does."""
        bound = self._fan_ins[name] ** -0.5
        parameter.uniform_(-bound, bound)

    def prepare_inputs(
        self, x: Features, edge_index: Tensor, edge_attr: Tensor | None, device: torch.device
    ) -> ModelInputs:
        plan = MessagePlan.from_edge_index(edge_index, count_nodes(x), self.layer_count - 1)
        # Equal rows have different gradients.
        needs_gradient = edge_attr is not None and edge_attr.requires_grad
        if isinstance(x, Tensor) and not (x.requires_grad or needs_gradient):
            plan = plan.deduplicate(x, edge_attr, has_dropout=self.dropout > 0)
        return ModelInputs(
            x.to(device), plan.to(device), {} if edge_attr is None else {"edge_attr": edge_attr.to(device)}
        )

    def get_sampling_error(self) -> str | None:
        return "D-MPNN has its states on edges, and neighbor sampling selects nodes. Use model=gin"

    def compute_embeddings(  # type: ignore[override]
        self, x: Features, graph: Tensor | MessagePlan, edge_attr: Tensor | None = None
    ) -> Tensor:
        """Return h_v."""
        if (actual_dim := None if edge_attr is None else edge_attr.shape[-1]) != self.edge_dim:
            raise InputError(
                f"DMPNN has edge_dim={self.edge_dim}, but the width of edge_attr is {actual_dim}."
            )
        if isinstance(graph, Tensor):
            graph = MessagePlan.from_edge_index(graph, count_nodes(x), self.layer_count - 1)
        if graph.nodes:
            x = graph.nodes.select_representatives(cast(Tensor, x))
        inputs = aggregate_neighbors(graph.senders, project_features(x, self.sender_weight))
        if edge_attr is not None and self.edge_weight is not None:
            edge_attr = graph.edges.select_representatives(edge_attr) if graph.edges else edge_attr
            inputs = torch.addmm(inputs, edge_attr, self.edge_weight)
        states, dropout = ops.activate(inputs, self.activation), self.dropout * self.training
        for update in graph.updates:
            assert self.message_weight is not None
            # W_h precedes the sum, because there are fewer distinct states than distinct sums.
            messages = update.compute_messages(ops.matmul(states, self.message_weight))
            residual = aggregate_neighbors(update.initial, inputs) if update.initial else inputs
            states = ops.activate(messages, self.activation, dropout, residual=residual)
        incoming = ops.matmul(aggregate_neighbors(graph.incoming, states), self.incoming_weight)
        roots = project_features(x, self.root_weight)
        roots = graph.nodes.expand_classes(roots) if graph.nodes else roots
        return ops.activate(incoming, self.activation, dropout, residual=roots, bias=self.bias)

    def forward(
        self, x: Features, edge_index: Tensor | MessagePlan, edge_attr: Tensor | None = None
    ) -> Tensor:
        embeddings = self.compute_embeddings(x, edge_index, edge_attr)
        return embeddings if self.output_layer is None else self.output_layer(embeddings, ())
