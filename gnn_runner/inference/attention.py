"""A model's attention weights, mapped to the edges of the input graph."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from gnn_runner.data.dataset import Dataset
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.nn import get_encoder


@dataclass(frozen=True)
class AttentionWeights:
    """Hold one weight per message, head and layer, as columns of equal length.

    Attributes:
        layers: The layer numbers, starting at 1.
        heads: The index of the head or channel, as `head_name` says.
        edge_indices: The input edge of each message, or -1 for a self-loop that the model added.
    """

    layers: Tensor
    heads: Tensor
    head_name: Literal["head", "channel"]
    edge_indices: Tensor
    senders: Tensor
    receivers: Tensor
    weights: Tensor


@torch.no_grad()
def compute_attention(run: SavedRun, dataset: Dataset, receivers: Tensor | None = None) -> AttentionWeights:
    """Compute the attention on the only graph of `dataset`, for all messages or for those to `receivers`."""
    (graph,) = dataset.graphs
    input_edges = torch.arange(graph.num_edges)
    if run.requires_symmetrization and dataset.directed:
        input_edges = torch.cat([input_edges, input_edges[graph.edge_index[0] != graph.edge_index[1]]])
        (graph,) = dataset.symmetrized.graphs
    encoder = get_encoder(run.model)
    edge_inputs = encoder.select_edge_inputs(graph)
    edge_attr = None if edge_inputs is None else edge_inputs.to(run.device)
    endpoints, edge_indices, layer_weights, channels = encoder.get_attention(
        graph.x.to(run.device), graph.edge_index.to(run.device), edge_attr
    )
    mask = slice(None) if receivers is None else torch.isin(endpoints[1], receivers.to(run.device))
    layer_weights = [weights[mask].cpu() for weights in layer_weights]

    def repeat_per_weight(values: Tensor) -> Tensor:
        values = values[mask].cpu()
        return torch.cat([values.repeat_interleave(weights.shape[1]) for weights in layer_weights])

    if channels is None:
        heads = torch.cat([torch.arange(weights.shape[1]).repeat(len(weights)) for weights in layer_weights])
    else:
        heads = repeat_per_weight(channels)
    weight_counts = torch.tensor([weights.numel() for weights in layer_weights])
    return AttentionWeights(
        layers=torch.arange(1, len(layer_weights) + 1).repeat_interleave(weight_counts),
        heads=heads,
        head_name="head" if channels is None else "channel",
        edge_indices=torch.cat([input_edges, torch.tensor([-1])])[repeat_per_weight(edge_indices)],
        senders=repeat_per_weight(endpoints[0]),
        receivers=repeat_per_weight(endpoints[1]),
        weights=torch.cat([weights.flatten() for weights in layer_weights]),
    )
