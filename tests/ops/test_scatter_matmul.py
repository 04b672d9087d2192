import pytest
import torch

from gnn_runner.ops import CsrGraph
from gnn_runner.ops.cpu import kernel
from gnn_runner.ops.cpu.scatter_matmul import scatter_matmul
from gnn_runner.ops.cpu.simd import LANES
from gnn_runner.training.devices import use_deterministic_mode


def create_operands(heads, width):
    graph = CsrGraph.from_matrix((torch.rand(40, 7) < 0.3).float())
    return graph, torch.randn(graph.num_edges, heads), torch.randn(40, heads, width)


@pytest.mark.parametrize(("heads", "width"), [(1, 3 * LANES), (3, LANES)])
def test_product_matches_dense_formula(heads, width):
    graph, weights, values = create_operands(heads, width)
    matrices = torch.zeros(40, 7, heads).index_put_((graph.receivers, graph.senders), weights)
    expected = torch.einsum("rsh,rhw->shw", matrices, values)
    torch.testing.assert_close(scatter_matmul(graph, weights, values), expected)


@pytest.mark.slow
def test_product_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(kernel, "MIN_WORK_PER_THREAD", 1)
    operands, results = create_operands(2, LANES), []
    for thread_count in (1, 2):
        with use_deterministic_mode(thread_count):
            results.append(scatter_matmul(*operands))
    assert torch.equal(*results)
