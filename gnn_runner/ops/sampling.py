"""Neighbor sampling on a graph in CPU memory."""

from typing import NamedTuple

from torch import Tensor

from gnn_runner.ops.graph import MAX_INDEX, CsrGraph


class SamplingParameters(NamedTuple):
    """The maximum number of edges per receiver, and two 32-bit hash keys that determine the sample."""

    fanout: int = MAX_INDEX
    shift: int = 0
    salt: int = 0


NO_SAMPLING = SamplingParameters()


def sample_neighbors(
    graph: CsrGraph, receivers: Tensor, parameters: SamplingParameters, *, rescale: bool = True
) -> CsrGraph:
    """Sample up to `parameters.fanout` edges into each of `receivers`, uniformly without replacement.

    Receivers are relabelled as in `CsrGraph.select`. `rescale` divides the weights by the sampling
    probability, which makes a weighted sum an unbiased estimate of the full graph's.
    """
    from gnn_runner.ops.cpu.indexing import sample_edges

    offsets, edges = sample_edges(graph.offsets, receivers.int(), *parameters)
    sampled = graph.gather_edges(offsets, edges)
    if sampled.weights is not None and rescale and parameters.fanout < MAX_INDEX:
        full_degrees = graph.degrees.index_select(0, receivers).to(sampled.weights.dtype)
        sampled.weights.mul_((full_degrees / sampled.degrees).index_select(0, sampled.receivers).unsqueeze(1))
    return sampled


def find_unique_indices(values: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Return the sorted unique `values` and the inverse index. All values must be below `bound`."""
    from gnn_runner.ops.cpu import indexing

    return indexing.find_unique(values.int(), bound)
