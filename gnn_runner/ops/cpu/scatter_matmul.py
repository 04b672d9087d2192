"""The transposed sparse product of a tall matrix, such as the weight gradient of sparse node features.

The transposed graph would read weights and values at random. This reads both in order, and adds to an output
that fits in the cache. Each sum has the same order as with the transposed graph.
"""

from torch import Tensor

from gnn_runner.ops.cpu.arrays import to_array
from gnn_runner.ops.cpu.kernel import PREFETCH_THRESHOLD, Floats, Indices, float_array, index_array, kernel
from gnn_runner.ops.cpu.simd import LANES, item, load, splat, store
from gnn_runner.ops.graph import CsrGraph

# 256 kB, which fits in the L2 cache.
MAX_OUTPUT_VALUES = 2**16


def prefers_scatter(graph: CsrGraph, values: Tensor) -> bool:
    """Return whether `scatter_matmul` supports `values`, and is faster than the transposed graph."""
    _, heads, width = values.shape
    return (
        width % LANES == 0
        and graph.num_senders * heads * width <= MAX_OUTPUT_VALUES
        and values.numel() > PREFETCH_THRESHOLD
    )


def scatter_matmul(graph: CsrGraph, weights: Tensor, values: Tensor) -> Tensor:
    """Map `values`, `[receivers, heads, width]`, to `[senders, heads, width]`. See `prefers_scatter`."""
    _, heads, width = values.shape
    out = values.new_zeros(graph.num_senders, heads, width)
    arrays = map(to_array, (graph.offsets, graph.senders, weights, values, out))
    _scatter_rows(graph.num_senders, graph.num_edges * heads * width, *arrays)
    return out


@kernel(index_array(), index_array(), float_array(2), float_array(3), float_array(3))
def _scatter_rows(
    start: int, stop: int, offsets: Indices, senders: Indices, weights: Floats, values: Floats, out: Floats
) -> None:
    """Accumulate the rows `start:stop` of `out`. Every thread reads all of `senders`."""
    row_count, heads, width = values.shape
    for row in range(row_count):
        for edge in range(item(offsets, row), item(offsets, row + 1)):
            sender = item(senders, edge)
            if not start <= sender < stop:
                continue
            for head in range(heads):
                weight = splat(item(weights, edge * heads + head))
                source, target = (row * heads + head) * width, (sender * heads + head) * width
                for column in range(0, width, LANES):
                    total = load(out, target + column, LANES) + weight * load(values, source + column, LANES)
                    store(out, target + column, LANES, total)
