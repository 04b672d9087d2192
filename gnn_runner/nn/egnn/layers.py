"""The layers of Gong and Cheng's edge-feature networks (CVPR 2019)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, cast, final, get_args

import torch
from torch import Tensor
from torch.nn import functional

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.conv.pyg_interface import FusedMessagePassing
from gnn_runner.nn.egnn.channels import Channels, Convolution, SparsityPattern, clamp_denominator
from gnn_runner.nn.egnn.edge_encoding import (
    CooEntries,
    Normalization,
    SelfLoops,
    build_channels,
    count_channels,
    list_entries,
)
from gnn_runner.nn.egnn.sparse_features import SparseChannelFeatures
from gnn_runner.nn.layer import NEGATIVE_SLOPE
from gnn_runner.nn.projection import (
    Features,
    ResettableModule,
    count_nodes,
    create_glorot_parameter,
    project_features,
)
from gnn_runner.ops.reference import segment_max

Support = Literal["exact", "edges"]
# Only EGNN(C) accepts a `Convolution`.
PreparedEdges = Channels | Convolution


class EGNNLayer(ResettableModule, FusedMessagePassing, ABC):
    """Compute `σ(‖_p α_p X W)` with one W for all channels p.

    The output is `[num_nodes, channels × out_channels]`, or `[num_nodes, out_channels]` if not `concat`.
    `forward` also accepts the result of `prepare` instead of `edge_index` and `edge_attr`.

    Args:
        edge_dim: The number of edge features. None means one feature that is 1 on every edge.
        directed: Each feature E gives three channels: E, Eᵀ and E + Eᵀ.
        multi_channel: If False, use one undirected channel and ignore the feature values.
        self_loops: Add the identity to each channel, or if "used" only where a node has an edge in it.
        normalization: "doubly_stochastic" is `T D⁻¹ Tᵀ`, where T is E with rows scaled to sum to 1 and D has
            T's column sums. "row" is T. "symmetric" divides by the roots of E's row and column sums.
        concat: Concatenate the channels; otherwise sum them.
        activation: σ, applied to each channel. It must map 0 to 0.
        dropout: The rate on the input.
        attention_dropout: The rate on the entries of α, or of its left factor T.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int | None = None,
        *,
        directed: bool = False,
        multi_channel: bool = True,
        self_loops: SelfLoops = True,
        normalization: Normalization = "doubly_stochastic",
        concat: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if normalization not in get_args(Normalization):
            raise InputError(
                f"normalization must be one of {get_args(Normalization)}, not {normalization!r}."
            )
        if activation and activation(torch.zeros(1)).item() != 0:
            raise InputError("activation must map 0 to 0. Apply any other to the layer's output.")
        self.edge_dim, self.directed, self.multi_channel = edge_dim, directed, multi_channel
        self.self_loops, self.normalization = self_loops, normalization
        self.concat, self.activation = concat, activation
        self.dropout, self.attention_dropout = dropout, attention_dropout
        self.channels = count_channels(edge_dim, directed, multi_channel)
        self.output_width = out_channels * self.channels if concat else out_channels
        self.weight = create_glorot_parameter(
            in_channels, out_channels, fan_in=in_channels, fan_out=out_channels
        )

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> Channels:
        """Compute the normalized edge features E⁰, which can be reused on a fixed graph."""
        entries = self.build_entries(edge_index, num_nodes, edge_attr)
        return build_channels(entries, num_nodes, self.normalization, self.weight.dtype)

    def build_entries(
        self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None
    ) -> CooEntries:
        """Validate `edge_attr`, and return the unnormalized entries of all channels."""
        num_edges = edge_index.shape[-1]
        if edge_attr is None and self.edge_dim is None:
            edge_attr = self.weight.new_ones(num_edges, 1, device=edge_index.device)
        elif edge_attr is not None and edge_attr.dim() == 1:
            edge_attr = edge_attr.unsqueeze(1)
        if edge_attr is None or edge_attr.shape != (num_edges, self.edge_dim or 1):
            actual_shape = None if edge_attr is None else list(edge_attr.shape)
            raise InputError(
                f"edge_attr must have shape [edges, edge_dim] = {[num_edges, self.edge_dim or 1]}, "
                f"not {actual_shape}."
            )
        return list_entries(
            edge_index,
            edge_attr.to(self.weight.dtype),
            num_nodes,
            directed=self.directed,
            multi_channel=self.multi_channel,
            self_loops=self.self_loops,
        )

    def forward(
        self,
        x: Features | SparseChannelFeatures,
        edge_index: Tensor | PreparedEdges,
        edge_attr: Tensor | None = None,
    ) -> Tensor:
        return self._merge_channels(
            self.compute_sparse_output(x, self.resolve_edges(x, edge_index, edge_attr))
        )

    @abstractmethod
    def compute_sparse_output(self, x: Features | SparseChannelFeatures, edges: Any) -> SparseChannelFeatures:
        """Compute the output on prepared edges, before its channels are concatenated or summed."""

    def resolve_edges(
        self, x: Features | SparseChannelFeatures, edges: Tensor | PreparedEdges, edge_attr: Tensor | None
    ) -> PreparedEdges:
        """Prepare `edges` if it is an `edge_index`, and otherwise validate it."""
        if isinstance(x, tuple):
            self.reject_bipartite_input()
        if isinstance(edges, Tensor):
            assert not isinstance(x, SparseChannelFeatures)
            return self.prepare(edges, count_nodes(x), edge_attr)
        pattern = edges.pattern if isinstance(edges, Channels) else edges.left
        if edge_attr is not None or pattern.channels != self.channels:
            raise InputError(
                f"Prepared edges must have {self.channels} channels, and no edge_attr beside them."
            )
        return edges

    def _project_input(self, x: Features | SparseChannelFeatures) -> Tensor:
        if self._explain:
            self.reject_edge_mask()
        rate = self.dropout * self.training
        if isinstance(x, SparseChannelFeatures):
            return x.matmul(self.weight, rate)
        if isinstance(x, Tensor) and x.layout != torch.strided:
            x = ops.CsrGraph.from_matrix(x)
        return project_features(x, self.weight, rate)

    def _apply_activation(self, pattern: SparsityPattern, values: Tensor) -> SparseChannelFeatures:
        return SparseChannelFeatures(pattern, self.activation(values) if self.activation else values)

    def _merge_channels(self, out: SparseChannelFeatures) -> Tensor:
        return out.to_dense() if self.concat else out.pattern.sum_channels(out.values)


@final
class EGNNCLayer(EGNNLayer):
    """Apply EGNN(C), whose α is E⁰, as two sparse products on the input edges. See `EGNNLayer`."""

    def compute_sparse_output(
        self, x: Features | SparseChannelFeatures, edges: PreparedEdges
    ) -> SparseChannelFeatures:
        convolution = edges.convolution if isinstance(edges, Channels) else edges
        out = convolution.matmul(self._project_input(x), self.attention_dropout * self.training)
        return self._apply_activation(convolution.left, out)


@final
class EGNNALayer(EGNNLayer):
    """Apply EGNN(A): `α_p = normalize(f ⊙ E_p)`, `f_ij = exp(LeakyReLU(a_r·z_i + a_s·z_j))`, `z = X W`.

    `attend` also returns α, which the next layer takes as its E. Given such an α, `forward` materializes
    neither it nor its own α, and therefore applies no attention dropout.

    Args:
        support: "exact" is the paper's formula. "edges" takes the factor T instead of each doubly stochastic
            E, so that attention is restricted to the input edges.
        options: The keyword arguments of `EGNNLayer`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        edge_dim: int | None = None,
        *,
        support: Support = "exact",
        **options: Any,
    ) -> None:
        super().__init__(in_channels, out_channels, edge_dim, **options)
        if support not in get_args(Support):
            raise InputError(f"support must be exact or edges, not {support!r}.")
        if support == "edges" and self.normalization != "doubly_stochastic":
            raise InputError(f"support=edges changes nothing with normalization={self.normalization}.")
        self.support = support
        # Index 0 scores the receiver and index 1 the sender.
        self.att = create_glorot_parameter(2, out_channels, fan_in=2 * out_channels, fan_out=1)

    def prepare(self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None) -> Channels:
        return self._make_explicit(super().prepare(edge_index, num_nodes, edge_attr))

    def compute_sparse_output(
        self, x: Features | SparseChannelFeatures, edges: Channels
    ) -> SparseChannelFeatures:
        if not (edges.factored and self.support == "exact"):
            return self.compute_output_and_alpha(x, edges)[0]
        z = self._project_input(x)
        out = _attend_factored(edges, self._compute_scores(edges, z), edges.pattern.gather_nodes(z))
        return self._apply_activation(edges.pattern, out)

    def attend(
        self, x: Features, edge_index: Tensor | Channels, edge_attr: Tensor | None = None
    ) -> tuple[Tensor, Channels]:
        """Return the output and α."""
        out, alpha = self.compute_output_and_alpha(
            x, cast(Channels, self.resolve_edges(x, edge_index, edge_attr))
        )
        return self._merge_channels(out), alpha

    def compute_output_and_alpha(
        self, x: Features | SparseChannelFeatures, edges: Channels
    ) -> tuple[SparseChannelFeatures, Channels]:
        """Return the sparse output and α, on prepared edges."""
        z, edges = self._project_input(x), self._make_explicit(edges)
        scores, graph = self._compute_scores(edges, z), edges.pattern.graph
        if self.normalization == "symmetric":
            weights = _compute_symmetric_attention(edges, scores)
        else:
            weights = ops.edge_softmax(graph, scores.unsqueeze(2), NEGATIVE_SLOPE, edges.log_weights)
        alpha = Channels(edges.pattern, weights, self.normalization == "doubly_stochastic")
        out = alpha.matmul(edges.pattern.gather_nodes(z), self.attention_dropout * self.training)
        return self._apply_activation(edges.pattern, out), alpha

    def _make_explicit(self, edges: Channels) -> Channels:
        if edges.factored and self.support == "edges":
            return replace(edges, factored=False)
        return edges.materialize()

    def _compute_scores(self, edges: Channels, z: Tensor) -> Tensor:
        return edges.pattern.gather_nodes(z @ self.att.T)


def _attend_factored(edges: Channels, scores: Tensor, z: Tensor) -> Tensor:
    """Compute `DS(f ⊙ E) z` for a factored E with three segmented scans.

    With `M = f ⊙ E`, r its row sums and c the column sums of `M / r`, it is `M (Mᵀ (z / r) / c) / r`.
    """
    ranking = ops.sort_segments(edges.pattern.graph, scores)
    log_scales = -edges.column_sums.log().squeeze(1)
    left, right = ops.scan_factors(ranking, edges.log_weights.squeeze(1), log_scales, scores, NEGATIVE_SLOPE)
    ones = torch.ones_like(z[:, :1])
    # The factors scale each row so that its largest term is 1. Only an empty row is below that.
    row_sums = ops.segmented_scan(ranking, left, right, ones).clamp(min=0.5)
    by_column = ops.segmented_scan(ranking.transposed, right, left, torch.cat([z, ones], dim=1) / row_sums)
    column_means = by_column[:, :-1] / clamp_denominator(by_column[:, -1:])
    return ops.segmented_scan(ranking, left, right, column_means) / row_sums


def _compute_symmetric_attention(edges: Channels, scores: Tensor) -> Tensor:
    """Return the geometric mean of the row softmax and the column softmax, computed in log space."""
    graph = edges.pattern.graph
    rows, columns = graph.receivers, graph.senders
    logits = functional.leaky_relu(scores[rows, :1] + scores[columns, 1:], NEGATIVE_SLOPE) + edges.log_weights

    def log_softmax(segments: Tensor) -> Tensor:
        shifted = logits - segment_max(logits, segments, len(scores))[segments]
        sums = scores.new_zeros(len(scores), 1).index_add(0, segments, shifted.exp())
        return shifted - sums[segments].log()

    return ((log_softmax(rows) + log_softmax(columns)) / 2).exp()
