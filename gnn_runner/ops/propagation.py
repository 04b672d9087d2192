"""The product of a polynomial of the adjacency matrix and node features."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnn_runner.ops.backend import KernelBackend
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.primitives import select_backend, spmm


def propagate(
    hops: Sequence[CsrGraph],
    x: Tensor | CsrGraph,
    coefficients: Sequence[float],
    row_scales: Tensor | None = None,
) -> Tensor:
    """Compute `Σ_k coefficients[k] Aᵏ diag(row_scales) x` by Horner's rule.

    Args:
        hops: The weighted matrix A once per hop, or the blocks of a subgraph from input to output.
        x: `[senders, width]`, dense or sparse.
        coefficients: One more than there are `hops`.
        row_scales: `[senders]`.

    Returns:
        `[receivers, width]`, dense, for the receivers of the last hop.
    """
    if len(coefficients) != len(hops) + 1:
        raise ValueError(f"{len(hops)} hops require {len(hops) + 1} coefficients, not {len(coefficients)}.")
    if isinstance(x, CsrGraph):
        if row_scales is not None and _supports_kernel(hops, x, row_scales):
            # Imported on demand, so that importing the package does not load Numba.
            from gnn_runner.ops.cpu.propagation import propagate_sparse

            return propagate_sparse(hops[0], x, row_scales, coefficients)
        x = x.to_dense()
    if row_scales is not None:
        x = x * row_scales.unsqueeze(1)
    out = x * coefficients[-1]
    for graph, coefficient in zip(hops, reversed(coefficients[:-1]), strict=True):
        # The backward pass of a full slice would copy the gradient.
        x = x if len(x) == graph.num_receivers else x[: graph.num_receivers]
        out = spmm(graph, graph.get_weights(out.dtype), out).add(x, alpha=coefficient)
    return out


def _supports_kernel(hops: Sequence[CsrGraph], x: CsrGraph, row_scales: Tensor) -> bool:
    """Return whether the CPU kernel applies. It needs one square matrix, and computes no gradient."""
    graph = hops[0]
    operands = [row_scales, *(matrix.weights for matrix in (graph, x) if matrix.weights is not None)]
    return (
        all(hop is graph for hop in hops)
        and row_scales.shape == (graph.num_receivers,) == (graph.num_senders,) == (x.num_receivers,)
        and all(operand.is_cpu and not operand.requires_grad for operand in operands)
        and not torch.compiler.is_compiling()
        and isinstance(select_backend(*operands), KernelBackend)
    )
