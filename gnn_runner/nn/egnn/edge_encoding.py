"""Conversion of PyG's `edge_attr` to EGNN's normalized channels."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from gnn_runner.errors import InputError
from gnn_runner.nn.egnn.channels import Channels, SparsityPattern
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.graph import validate_edge_index

Normalization = Literal["doubly_stochastic", "row", "symmetric"]
SelfLoops = bool | Literal["used"]


def count_channels(edge_dim: int | None, directed: bool, multi_channel: bool) -> int:
    """Return the number of channels for `edge_dim` edge features."""
    return (edge_dim or 1) * (3 if directed else 1) if multi_channel else 1


class CooEntries(NamedTuple):
    """Hold the unnormalized entries of all channels: first those of the input edges, then added self-loops.

    Attributes:
        endpoints: Sender and receiver, `[2, num_entries]`, each as `channel × num_nodes + node`.
        edge_indices: The column of `edge_index` of each entry that is not an added self-loop.
    """

    endpoints: Tensor
    weights: Tensor
    edge_indices: Tensor
    channels: int


def list_entries(
    edge_index: Tensor,
    edge_attr: Tensor,
    num_nodes: int,
    *,
    directed: bool,
    multi_channel: bool,
    self_loops: SelfLoops,
) -> CooEntries:
    """List the entries of `edge_attr`, `[num_edges, edge_dim]`. Parallel edges are separate entries."""
    _validate_edge_features(edge_attr)
    validate_edge_index(edge_index, num_nodes)
    channel_count = count_channels(edge_attr.shape[1], directed, multi_channel)
    if not multi_channel:
        edge_attr = torch.ones_like(edge_attr[:, :1])
    edge, channel = edge_attr.nonzero(as_tuple=True)
    # Float64 until normalization, so that values of any magnitude neither overflow nor underflow.
    values, (senders, receivers) = edge_attr[edge, channel].double(), edge_index[:, edge].long()
    # Each term of a feature's channels E, Eᵀ and E + Eᵀ: the channel offset, and whether it is transposed.
    layout = [(0, False), (1, True), (2, False), (2, True)] if directed else [(0, False)]
    if directed and not multi_channel:
        layout = [(0, False), (0, True)]
    first_channel = channel * (channel_count // edge_attr.shape[1])
    endpoints = torch.stack([senders, receivers]) + first_channel * num_nodes
    entries = [
        (endpoints.flip(0) if reverse else endpoints) + offset * num_nodes for offset, reverse in layout
    ]
    weights = [values] * len(layout)
    if self_loops:
        all_pairs = torch.arange(num_nodes * channel_count, device=values.device)
        loops = torch.cat(entries, dim=1).unique() if self_loops == "used" else all_pairs
        entries.append(loops.expand(2, -1))
        weights.append(values.new_ones(len(loops)))
    return CooEntries(torch.cat(entries, dim=1), torch.cat(weights), edge.repeat(len(layout)), channel_count)


def build_channels(
    entries: CooEntries, num_nodes: int, normalization: Normalization, dtype: torch.dtype
) -> Channels:
    """Normalize `entries`. In the result they are stably sorted by receiver."""
    channel_count = entries.channels
    pairs, pair_indices = entries.endpoints.unique(return_inverse=True)
    graph, order = CsrGraph.from_valid_edge_index(pair_indices, len(pairs))
    nodes, offsets = pairs % num_nodes, torch.arange(len(pairs) + 1, dtype=torch.int32, device=pairs.device)
    from_nodes = CsrGraph(
        offsets, nodes.int(), num_nodes, entries.weights.new_ones(len(pairs), 1, dtype=dtype)
    )
    flat_indices = nodes * channel_count + pairs // num_nodes
    normalized = _normalize_weights(graph, entries.weights[order], normalization).to(dtype).unsqueeze(1)
    return Channels(
        SparsityPattern(graph, from_nodes, flat_indices, channel_count),
        normalized,
        normalization == "doubly_stochastic",
    )


def _normalize_weights(graph: CsrGraph, weights: Tensor, normalization: Normalization) -> Tensor:
    def divide_by_sums(endpoints: Tensor) -> Tensor:
        return weights / weights.new_zeros(graph.num_senders).index_add(0, endpoints, weights)[endpoints]

    row_normalized = divide_by_sums(graph.receivers)
    return (
        (row_normalized * divide_by_sums(graph.senders)).sqrt()
        if normalization == "symmetric"
        else row_normalized
    )


def _validate_edge_features(edge_attr: Tensor) -> None:
    if len(invalid_indices := (~(edge_attr.isfinite() & (edge_attr >= 0))).nonzero()):
        row, column = invalid_indices[0].tolist()
        raise InputError(
            f"EGNN's edge features must be finite and non-negative, but edge_attr[{row}, {column}] is "
            f"{edge_attr[row, column].item():g}."
        )
