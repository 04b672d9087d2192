"""The primitives in plain torch: the kernels' test oracle, and the fallback where there is no kernel.

Shapes and meanings are documented in `primitives` and `edge_scores`.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.weak import WeakIdKeyDictionary

from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.masks import DropoutMask, hash_index
from gnn_runner.ops.sorted_segments import SortedEntries, SortedSegments

# Bounds the temporary `[edges, heads, width]` tensors of the pair score, to 64 MiB each in float32.
EDGE_BLOCK_ELEMENTS = 2**24

# Keyed by `SortedSegments.offsets`, which the graph owns. Computing a length synchronizes the device.
_MAX_SEGMENT_LENGTHS = WeakIdKeyDictionary()


def spmm(
    graph: CsrGraph,
    weights: Tensor,
    values: Tensor,
    weight_mask: DropoutMask | None = None,
    value_mask: DropoutMask | None = None,
) -> Tensor:
    if values.dim() == 2:
        return spmm(graph, weights, values.unsqueeze(1), weight_mask, value_mask).squeeze(1)
    weights, values = (
        multi_head_dropout(x.reshape(-1, 1), 1, mask).view(x.shape) if mask else x
        for x, mask in ((weights, weight_mask), (values, value_mask))
    )
    # An embedding bag is a weighted sum over CSR rows that never stores one message per edge.
    heads = [
        functional.embedding_bag(
            graph.senders,
            head_values.contiguous(),
            graph.offsets,
            mode="sum",
            per_sample_weights=head_weights.contiguous(),
            include_last_offset=True,
        )
        for head_weights, head_values in zip(weights.unbind(1), values.unbind(1), strict=True)
    ]
    return torch.stack(heads, dim=1)


def head_scores(values: Tensor, vectors: Tensor, bias: Tensor) -> Tensor:
    return torch.einsum("nhw,rhw->nrh", values, vectors) + bias


def edge_softmax(
    graph: CsrGraph, scores: Tensor, negative_slope: float, log_prior: Tensor | None = None
) -> Tensor:
    receivers = graph.receivers
    logits = functional.leaky_relu(scores[receivers, 0] + scores[graph.senders, 1], negative_slope)
    return _normalize_logits(graph, receivers, logits if log_prior is None else logits + log_prior)


def attention(
    graph: CsrGraph, scores: Tensor, values: Tensor, negative_slope: float, *masks: DropoutMask | None
) -> Tensor:
    return spmm(graph, edge_softmax(graph, scores, negative_slope), values, *masks)


def segment_softmax(graph: CsrGraph, logits: Tensor) -> Tensor:
    return _normalize_logits(graph, graph.receivers, logits)


def _normalize_logits(graph: CsrGraph, receivers: Tensor, logits: Tensor) -> Tensor:
    maxima = segment_max(logits, receivers, graph.num_receivers)
    exponentials = (logits - maxima[receivers]).exp()
    return exponentials / torch.zeros_like(maxima).index_add(0, receivers, exponentials)[receivers]


def pair_scores(
    graph: CsrGraph,
    receiver_values: Tensor,
    sender_values: Tensor,
    vector: Tensor,
    edge_features: Tensor | None,
    edge_projection: Tensor | None,
    negative_slope: float | None,
) -> Tensor:
    """Compute the scores block by block. The activation is tanh if `negative_slope` is None."""
    receivers = graph.receivers

    def score_block(edges: slice) -> Tensor:
        inputs = receiver_values.index_select(0, receivers[edges])
        inputs = inputs + sender_values.index_select(0, graph.senders[edges])
        if edge_features is not None and edge_projection is not None:
            inputs = inputs + torch.tensordot(edge_features[edges], edge_projection, dims=1)
        outputs = inputs.tanh() if negative_slope is None else functional.leaky_relu(inputs, negative_slope)
        return (outputs * vector).sum(2)

    blocks = split_edges(graph.num_edges, vector.numel())
    if len(blocks) < 2:
        return score_block(slice(None))
    # The backward pass recomputes each block, so that only one is in memory at a time.
    return torch.cat(
        [checkpoint(score_block, edges, use_reentrant=False, preserve_rng_state=False) for edges in blocks]
    )


def split_edges(edge_count: int, row_size: int) -> list[slice]:
    """Split the edges into blocks of at most `EDGE_BLOCK_ELEMENTS` elements, with `row_size` per edge."""
    block_size = max(1, EDGE_BLOCK_ELEMENTS // max(1, row_size))
    return [slice(start, start + block_size) for start in range(0, edge_count, block_size)]


def neighbor_max(graph: CsrGraph, values: Tensor) -> Tensor:
    # embedding_bag only computes the argmax: its backward pass has no deterministic CUDA implementation.
    *_, argmax = torch.embedding_bag(
        values.detach().contiguous(), graph.senders, graph.offsets, mode=2, include_last_offset=True
    )
    # A receiver with no edges gathers a padding row of zeros.
    argmax = torch.where(graph.degrees.unsqueeze(1) > 0, argmax[: graph.num_receivers], graph.num_senders)
    return functional.pad(values, (0, 0, 0, 1)).gather(0, argmax.long())


def multi_head_dropout(x: Tensor, head_count: int, mask: DropoutMask) -> Tensor:
    repeated = x.unsqueeze(1).expand(-1, head_count, -1)
    indices = torch.arange(repeated.numel(), device=x.device).view(repeated.shape)
    return torch.where(hash_index(indices, mask.shift, mask.salt) >= mask.threshold, repeated * mask.scale, 0)


def dropout_matmul(x: Tensor, weight: Tensor, mask: DropoutMask) -> Tensor:
    return torch.einsum("nhi,ihw->nhw", multi_head_dropout(x, weight.shape[1], mask), weight)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    return left @ right


def grouped_matmul(groups: CsrGraph, rows: Tensor, weight: Tensor) -> Tensor:
    inner = rows.shape[1]
    weight_rows = groups.transposed[0].senders.unsqueeze(1) * inner + torch.arange(inner, device=rows.device)
    return functional.embedding_bag(
        weight_rows, weight.flatten(0, 1).contiguous(), mode="sum", per_sample_weights=rows.contiguous()
    )


def spmm_transposed(graph: CsrGraph, weights: Tensor, values: Tensor) -> Tensor:
    transposed, order = graph.transposed
    return spmm(transposed, weights[order], values)


def segment_max(values: Tensor, segment_index: Tensor, segment_count: int) -> Tensor:
    """Return the maximum of `values` in each segment, without a gradient. An empty segment gets zero."""
    rows = segment_index.long().unsqueeze(1).expand_as(values)
    zeros = values.new_zeros(segment_count, values.shape[1])
    return zeros.scatter_reduce(0, rows, values.detach(), "amax", include_self=False)


def sort_segments(graph: CsrGraph, scores: Tensor) -> SortedSegments:
    rows, columns, node_count = graph.receivers, graph.senders.long(), graph.num_receivers
    ascending, order = scores.detach().T.contiguous().sort(stable=True)
    # One key for each entry, which orders it by column and then by its node's score.
    keys, edges = (columns * (node_count + 1) + order.argsort()[:, rows]).sort(stable=True)
    sides = []
    for role, other_role in ((0, 1), (1, 0)):
        not_above = torch.searchsorted(ascending[other_role], -scores.detach()[:, role], right=True)
        first_above = (columns * (node_count + 1) + not_above[rows])[edges[role]]
        splits = torch.searchsorted(keys[other_role], first_above)
        sides.append(SortedEntries(rows[edges[role]], edges[role].int(), splits.int()))
    return SortedSegments(graph.transposed[0].offsets, *sides)


def scan_factors(
    segments: SortedSegments, log_weights: Tensor, log_scales: Tensor, scores: Tensor, negative_slope: float
) -> tuple[Tensor, Tensor]:
    columns, branches = _get_column_indices(segments), torch.stack([scores, scores * negative_slope], dim=2)
    left, right = (
        log_weights[side.edges].unsqueeze(1) + branches[side.nodes, role]
        for role, side in enumerate((segments.receivers, segments.senders))
    )
    right = right + log_scales[columns].unsqueeze(1)
    column_maxima = segment_max(right, columns, len(log_scales))[columns]
    left, rows = left + column_maxima, segments.receivers.nodes
    row_maxima = segment_max(left.amax(1, keepdim=True), rows, len(scores))[rows]
    return (left - row_maxima).exp(), (right - column_maxima).exp()


def segmented_scan(segments: SortedSegments, left: Tensor, right: Tensor, values: Tensor) -> Tensor:
    columns, splits, sender_values = (
        _get_column_indices(segments),
        segments.receivers.splits,
        values[segments.senders.nodes],
    )
    max_length = _get_max_segment_length(segments.offsets) if len(columns) else 0
    above = _segment_cumsum((right[:, :1] * sender_values).flip(0), columns.flip(0), max_length).flip(0)
    below = _segment_cumsum(right[:, 1:] * sender_values, columns, max_length)
    has_above, has_below = splits < segments.offsets[columns + 1], splits > segments.offsets[columns]
    contributions = (left[:, :1] * has_above.unsqueeze(1)) * above[splits.clamp(max=len(columns) - 1)]
    contributions = contributions + (left[:, 1:] * has_below.unsqueeze(1)) * below[splits - 1]
    return torch.zeros_like(values).index_add(0, segments.receivers.nodes, contributions)


def _get_column_indices(segments: SortedSegments) -> Tensor:
    return torch.repeat_interleave(segments.offsets.diff(), output_size=len(segments.senders.nodes))


def _get_max_segment_length(offsets: Tensor) -> int:
    if offsets not in _MAX_SEGMENT_LENGTHS:
        _MAX_SEGMENT_LENGTHS[offsets] = int(offsets.diff().max())
    return _MAX_SEGMENT_LENGTHS[offsets]


def _segment_cumsum(terms: Tensor, segment_index: Tensor, max_length: int) -> Tensor:
    """Scan each segment by recursive doubling. Differences of a global cumsum would lose precision."""
    step = 1
    while step < max_length:
        same_segment = (segment_index[step:] == segment_index[:-step]).unsqueeze(1)
        terms = terms + functional.pad(torch.where(same_segment, terms[:-step], 0), (0, 0, step, 0))
        step *= 2
    return terms
