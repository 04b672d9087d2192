from dataclasses import replace

import pytest
import torch

from gnn_runner.nn.conv import neighbor_sum
from gnn_runner.ops import CsrGraph
from tests.graphs import assert_same_with_gradients


@pytest.mark.parametrize("max_values", [0, 1000], ids=["kernel", "stored messages"])
@pytest.mark.parametrize("addend_shape", [(3,), (5, 3)])
def test_sum_matches_dense_formula(monkeypatch, max_values, addend_shape):
    monkeypatch.setattr(neighbor_sum, "MAX_STORED_MESSAGE_VALUES", max_values)
    graph = CsrGraph.from_matrix(torch.rand(5, 8) * (torch.rand(5, 8) < 0.5))
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in (addend_shape, (8, 3), (graph.num_edges, 1))
    ]
    addend, values, edge_mask = inputs
    actual = neighbor_sum.add_neighbor_sum(addend, replace(graph, edge_mask=edge_mask), values)
    expected = addend + replace(graph, weights=graph.weights * edge_mask).to_dense() @ values
    assert_same_with_gradients(actual, inputs, expected, inputs)
