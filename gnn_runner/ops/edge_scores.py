"""The public primitives on per-edge attention logits: the fused pair score, and the softmax."""

from typing import Literal

from torch import Tensor

from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.primitives import select_backend, validate_shape

ScoreActivation = Literal["leaky_relu", "tanh"]


def pair_scores(
    graph: CsrGraph,
    receiver_values: Tensor,
    sender_values: Tensor,
    vector: Tensor,
    *,
    activation: ScoreActivation = "leaky_relu",
    negative_slope: float = 0.2,
    edge_features: Tensor | None = None,
    edge_projection: Tensor | None = None,
) -> Tensor:
    """Score each edge (i, j) per head, without storing a tensor of shape `[edges, heads, width]`.

        vector · activation(receiver_values[i] + sender_values[j] + edge_features[(i, j)] edge_projection)

    Args:
        receiver_values: `[receivers, heads, width]`.
        sender_values: `[senders, heads, width]`.
        vector: `[heads, width]`.
        negative_slope: The slope of "leaky_relu".
        edge_features: `[edges, features]`, in the edge order of `graph`. Requires `edge_projection`.
        edge_projection: `[features, heads, width]`.

    Returns:
        `[edges, heads]`.
    """
    if activation not in ("leaky_relu", "tanh"):
        raise ValueError(f"activation must be 'leaky_relu' or 'tanh', not {activation!r}.")
    if vector.dim() != 2:
        raise ValueError(f"vector must have shape [heads, width], not {list(vector.shape)}.")
    validate_shape("receiver_values", receiver_values, graph.num_receivers, *vector.shape)
    validate_shape("sender_values", sender_values, graph.num_senders, *vector.shape)
    tensors = [receiver_values, sender_values, vector]
    if edge_features is not None and edge_projection is not None:
        validate_shape("edge_features", edge_features, graph.num_edges, edge_features.shape[-1])
        validate_shape("edge_projection", edge_projection, edge_features.shape[-1], *vector.shape)
        tensors += edge_features, edge_projection
    elif edge_features is not None or edge_projection is not None:
        raise ValueError("edge_features and edge_projection must both be given, or both be None.")
    slope = float(negative_slope) if activation == "leaky_relu" else None
    return select_backend(*tensors).pair_scores(
        graph, receiver_values, sender_values, vector, edge_features, edge_projection, slope
    )


def segment_softmax(graph: CsrGraph, logits: Tensor) -> Tensor:
    """Compute the softmax of `logits`, `[edges, heads]`, over each receiver's edges."""
    validate_shape("logits", logits, graph.num_edges, logits.shape[-1])
    return select_backend(logits).segment_softmax(graph, logits)
