"""The graph structure and the sparse primitives that every layer is built from."""

from gnn_runner.ops.activation import activate
from gnn_runner.ops.edge_scores import pair_scores, segment_softmax
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.primitives import (
    attention,
    dropout,
    dropout_matmul,
    edge_softmax,
    grouped_matmul,
    head_scores,
    matmul,
    multi_head_dropout,
    neighbor_max,
    scan_factors,
    segmented_scan,
    sort_segments,
    spmm,
    spmm_transposed,
    use_kernels,
)

__all__ = [
    "CsrGraph",
    "activate",
    "attention",
    "dropout",
    "dropout_matmul",
    "edge_softmax",
    "grouped_matmul",
    "head_scores",
    "matmul",
    "multi_head_dropout",
    "neighbor_max",
    "pair_scores",
    "scan_factors",
    "segment_softmax",
    "segmented_scan",
    "sort_segments",
    "spmm",
    "spmm_transposed",
    "use_kernels",
]
