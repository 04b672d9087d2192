import pytest
import torch
from torch.nn.functional import leaky_relu

from gnn_runner import ops
from gnn_runner.ops import CsrGraph, reference
from gnn_runner.ops.cpu import scan_functions
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, make_random_edges


def attend(graph, log_weights, log_scales, scores, values):
    """Return the product with the row-normalised matrix, concatenated with that with its transpose."""
    segments = ops.sort_segments(graph, scores)
    left, right = ops.scan_factors(segments, log_weights, log_scales, scores, 0.2)
    row_sums = ops.segmented_scan(segments, left, right, torch.ones_like(values[:, :1])).clamp(min=0.5)
    forward = ops.segmented_scan(segments, left, right, values) / row_sums
    return torch.cat([forward, ops.segmented_scan(segments.transposed, right, left, values / row_sums)])


def make_inputs(graph, width, dtype=torch.float32):
    node_count = graph.num_senders
    shapes = (graph.num_edges,), (node_count,), (node_count, 2), (node_count, width)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def assert_matches_dense_product(name, width, dtype, device):
    graph = CsrGraph.from_edge_index(EDGE_CASE_GRAPHS[name][0].to(device), EDGE_CASE_GRAPHS[name][1])
    inputs = make_inputs(graph, width, dtype)
    log_weights, log_scales, scores, values = (tensor.double() for tensor in inputs)
    empty = values.new_zeros(len(values), len(values))
    factor = empty.index_put((graph.receivers, graph.senders), log_weights.exp(), accumulate=True)
    matrix = leaky_relu(scores[:, :1] + scores[:, 1], 0.2).exp() * (factor * log_scales.exp() @ factor.T)
    matrix = matrix / matrix.sum(1, keepdim=True).clamp(min=1e-100)
    expected = torch.cat([matrix @ values, matrix.T @ values])
    assert_same_with_gradients(attend(graph, *inputs), inputs, expected, inputs, tolerance=5e-4)


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("width", [1, 7, 37])
def test_scan_matches_dense_product(device, name, width):
    assert_matches_dense_product(name, width, torch.float32, device)


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
@pytest.mark.parametrize("width", [1, 7, 37])
def test_reference_scan_matches_dense_product(name, width):
    assert_matches_dense_product(name, width, torch.float64, "cpu")


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_sort_segments_breaks_ties_like_reference(name):
    graph = CsrGraph.from_edge_index(*EDGE_CASE_GRAPHS[name])
    scores = torch.randint(-2, 3, (graph.num_senders, 2)).float()
    torch.testing.assert_close(ops.sort_segments(graph, scores), reference.sort_segments(graph, scores))


def test_partitioned_scan_is_independent_of_thread_count(monkeypatch):
    graph = CsrGraph.from_edge_index(make_random_edges(2000, 30_000), 2000)
    inputs = make_inputs(graph, 5)
    unpartitioned = attend(graph, *inputs)
    monkeypatch.setattr(scan_functions, "ENTRIES_PER_PARTITION", 7000)
    on_one_thread = attend(graph, *inputs)
    torch.set_num_threads(2)
    on_two_threads = attend(graph, *inputs)
    assert torch.equal(on_one_thread, on_two_threads)
    assert_same_with_gradients(on_two_threads, inputs, unpartitioned, inputs)
