"""Kernels against the reference, and the reference against dense formulas."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.autograd.function import BackwardCFunction
from torch.nn.functional import leaky_relu, one_hot

from gnn_runner import ops
from gnn_runner.ops import CsrGraph, reference
from tests.graphs import EDGE_CASE_GRAPHS, assert_same_with_gradients, make_random_edges

parametrize_graphs = pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
parametrize_shapes = pytest.mark.parametrize(
    ("heads", "width"), [(1, 1), (1, 7), (1, 83), (8, 8), (3, 17), (19, 2), (2, 121), (3, 48)]
)


def build_edge_case_graph(name, device):
    return CsrGraph.from_edge_index(EDGE_CASE_GRAPHS[name][0].to(device), EDGE_CASE_GRAPHS[name][1])


def make_inputs(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def to_float64(tensors):
    return [tensor.detach().double().requires_grad_() for tensor in tensors]


def assert_matches_reference(primitive, inputs):
    double_inputs = to_float64(inputs)
    actual = primitive(*inputs)
    assert isinstance(actual.grad_fn, BackwardCFunction), "the kernel did not run"
    assert_same_with_gradients(actual, inputs, primitive(*double_inputs), double_inputs)


@parametrize_graphs
@parametrize_shapes
def test_spmm(device, name, heads, width):
    graph = build_edge_case_graph(name, device)
    inputs = make_inputs((graph.num_edges, heads), (graph.num_senders, heads, width))
    assert_matches_reference(lambda *tensors: ops.spmm(graph, *tensors), inputs)


@parametrize_graphs
@parametrize_shapes
def test_spmm_transposed(device, name, heads, width):
    graph = build_edge_case_graph(name, device).select(torch.tensor([0, 0, EDGE_CASE_GRAPHS[name][1] - 1]))
    inputs = make_inputs((graph.num_edges, heads), (graph.num_receivers, heads, width))
    assert_matches_reference(lambda *tensors: ops.spmm_transposed(graph, *tensors), inputs)


@parametrize_graphs
@pytest.mark.parametrize("heads", [1, 19])
def test_edge_softmax_with_prior(device, name, heads):
    graph = build_edge_case_graph(name, device)
    inputs = make_inputs((graph.num_senders, 2, heads), (graph.num_edges, heads))
    assert_matches_reference(lambda scores, prior: ops.edge_softmax(graph, scores, 0.2, prior), inputs)


@parametrize_graphs
@parametrize_shapes
@pytest.mark.parametrize("rate", [0.0, 0.4])
def test_attention(device, name, heads, width, rate):
    graph = build_edge_case_graph(name, device)

    def attend(scores, values):
        torch.manual_seed(1)
        return ops.attention(graph, scores, values, 0.2, rate, rate / 2)

    # A score's gradient is a difference of dot products, whose rounding error grows with their magnitude.
    values = torch.randn(graph.num_senders, heads, width) / width**0.5
    assert_matches_reference(attend, [*make_inputs((graph.num_senders, 2, heads)), values.requires_grad_()])


@pytest.mark.parametrize("scale", [16, 2.0**100])
def test_attention_with_large_scores_on_subgraph(device, scale):
    graph = CsrGraph.from_edge_index(make_random_edges(30, 200).to(device), 30).select(torch.arange(9))
    scores = (torch.randn(30, 2, 3) * 64).round() / 64 * scale
    assert_matches_reference(
        lambda *tensors: ops.attention(graph, *tensors, 0.25),
        [scores.requires_grad_(), *make_inputs((30, 3, 5))],
    )


@pytest.mark.parametrize("nodes", [0, 1, 600])
@parametrize_shapes
def test_head_scores(device, nodes, heads, width):
    assert_matches_reference(
        ops.head_scores, make_inputs((nodes, heads, width), (2, heads, width), (2, heads))
    )


@parametrize_graphs
@pytest.mark.parametrize("heads", [1, 6, 19])
@pytest.mark.parametrize("scale", [1, 16, 2**20, 2.0**100])
def test_edge_softmax(device, name, heads, scale):
    graph = build_edge_case_graph(name, device)
    # Sixty-fourths add up exactly, so that float32 and float64 see the same sums.
    scores = (torch.randn(graph.num_senders, 2, heads) * 64).round() / 64 * scale
    assert_matches_reference(lambda s: ops.edge_softmax(graph, s, 0.25), [scores.requires_grad_()])


def test_softmax_is_accurate_for_small_weights(device):
    graph = CsrGraph.from_edge_index(
        torch.stack([torch.arange(1000), torch.zeros(1000, dtype=torch.long)]), 1000
    )
    scores = torch.stack([torch.zeros(1000), torch.linspace(0, 70, 1000)], dim=1).unsqueeze(2)
    expected = scores[:, 1].double().softmax(0)
    torch.testing.assert_close(ops.edge_softmax(graph, scores, 0.2).double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("score", [torch.nan, torch.inf])
def test_softmax_propagates_non_finite_score(device, score):
    graph = CsrGraph.from_edge_index(torch.tensor([[0, 1, 0], [0, 0, 1]]), 2)
    scores = torch.tensor([[[0.0], [0.0]], [[0.0], [score]]])
    assert ops.edge_softmax(graph, scores, 0.2).isnan().flatten().tolist() == [True, True, False]


@pytest.mark.parametrize("shape", [(3, 5, 2), (400, 64, 7), (9000, 150, 3), (400, 300, 260), (3000, 130, 60)])
def test_matmul(shape):
    rows, inner, columns = shape
    inputs = make_inputs((rows, inner), (inner, columns))
    double_inputs = to_float64(inputs)
    assert_same_with_gradients(
        ops.matmul(*inputs), inputs, double_inputs[0] @ double_inputs[1], double_inputs, tolerance=1e-3
    )


@pytest.mark.parametrize(("rows", "inner", "width"), [(0, 3, 2), (1, 1, 1), (41, 16, 16), (4001, 19, 37)])
def test_grouped_matmul_matches_dense_formula(rows, inner, width):
    group = torch.randint(1, 6, (rows,))
    groups, inputs = CsrGraph.from_groups(group, 7), make_inputs((rows, inner), (7, inner, width))
    left, right = double_inputs = to_float64(inputs)
    expected = torch.einsum("ri,riw->rw", left, right[group])
    assert_same_with_gradients(
        ops.grouped_matmul(groups, *double_inputs), double_inputs, expected, double_inputs, 1e-10
    )
    assert_matches_reference(lambda *tensors: ops.grouped_matmul(groups, *tensors), inputs)


@pytest.mark.parametrize("primitive", [ops.spmm, ops.spmm_transposed])
def test_single_head_dimension_is_optional(device, primitive):
    graph = build_edge_case_graph("random", device)
    weights, values = inputs = make_inputs((graph.num_edges, 1), (graph.num_senders, 7))
    expected = primitive(graph, weights, values.unsqueeze(1)).squeeze(1)
    assert_same_with_gradients(primitive(graph, weights, values).add_(0), inputs, expected, inputs)


def test_non_contiguous_inputs(device):
    graph = build_edge_case_graph("random", device)
    inputs = make_inputs((3, graph.num_edges), (5, 3, graph.num_senders))
    assert_matches_reference(lambda w, v: ops.spmm(graph, w.T, v.permute(2, 1, 0)), inputs)


def build_incidence_matrices(graph):
    """Return `[edges, nodes]` one-hot matrices of each edge's receiver and of its sender."""
    return (
        one_hot(endpoints.long(), graph.num_senders).double()
        for endpoints in (graph.receivers, graph.senders)
    )


@parametrize_graphs
def test_reference_spmm_matches_dense_formula(name):
    graph = CsrGraph.from_edge_index(*EDGE_CASE_GRAPHS[name])
    weights, values = inputs = to_float64(make_inputs((graph.num_edges, 3), (graph.num_senders, 3, 5)))
    dense = torch.einsum("ei,ej,eh->hij", *build_incidence_matrices(graph), weights)
    expected = torch.einsum("hij,jhw->ihw", dense, values)
    assert_same_with_gradients(reference.spmm(graph, *inputs), inputs, expected, inputs, 1e-10)


@parametrize_graphs
def test_reference_softmax_matches_dense_formula(name):
    graph = CsrGraph.from_edge_index(*EDGE_CASE_GRAPHS[name])
    (scores,) = inputs = to_float64(make_inputs((graph.num_senders, 2, 3)))
    receiver_incidence, sender_incidence = build_incidence_matrices(graph)
    exponentials = leaky_relu(receiver_incidence @ scores[:, 0] + sender_incidence @ scores[:, 1], 0.2).exp()
    expected = exponentials / (receiver_incidence @ receiver_incidence.T @ exponentials)
    assert_same_with_gradients(reference.edge_softmax(graph, scores, 0.2), inputs, expected, inputs, 1e-10)


@parametrize_graphs
def test_neighbor_max_matches_dense_formula(name):
    edge_index, nodes = EDGE_CASE_GRAPHS[name]
    (values,) = inputs = make_inputs((nodes, 5))
    senders = [edge_index[0, edge_index[1] == node].unique() for node in range(nodes)]
    expected = torch.stack(
        [values[neighbors].amax(0) if len(neighbors) else values[0] * 0 for neighbors in senders]
    )
    actual = ops.neighbor_max(CsrGraph.from_edge_index(edge_index, nodes), values)
    assert_same_with_gradients(actual, inputs, expected, inputs)


def test_result_is_independent_of_thread_count():
    graph = CsrGraph.from_edge_index(make_random_edges(3000, 40_000), 3100)
    inputs = make_inputs((3100, 5, 21), (2, 5, 21), (2, 5))

    def attend(thread_count):
        torch.set_num_threads(thread_count)
        torch.manual_seed(1)
        alpha = ops.edge_softmax(graph, ops.head_scores(*inputs), 0.2)
        out = ops.spmm(graph, ops.dropout(alpha, 0.5), ops.dropout(inputs[0], 0.5))
        return out, *torch.autograd.grad(out, inputs[:2], out.detach())

    torch.testing.assert_close(attend(1), attend(3), rtol=0, atol=0)
    assert torch.get_num_threads() == 3


def test_use_kernels_selects_the_reference():
    with ops.use_kernels(False):
        out = ops.head_scores(*make_inputs((3, 2, 2), (2, 2, 2), (2, 2)))
    assert type(out.grad_fn).__name__ == "AddBackward0"


def test_invalid_shapes_raise():
    graph = CsrGraph.from_edge_index(*EDGE_CASE_GRAPHS["random"])
    with pytest.raises(ValueError, match="values must have shape"):
        ops.spmm(graph, torch.ones(graph.num_edges, 2), torch.ones(3, 2, 4))
    with pytest.raises(ValueError, match="weights must have shape"):
        ops.spmm(graph, torch.ones(5, 2), torch.ones(40, 2, 4))
    with pytest.raises(ValueError, match="scores must have shape"):
        ops.edge_softmax(graph, torch.ones(39, 2, 1), 0.2)


@pytest.mark.slow
def test_kernels_with_narrow_vectors():
    """Numba's generic target has four lanes and no masked loads, as ARM has."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(Path(__file__).parent)]
    selection = ["-k", "not narrow_vectors and not reference and not triton"]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    result = subprocess.run(command + selection, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_prefetching_on_large_graph():
    graph = CsrGraph.from_edge_index(make_random_edges(20_000, 40_000), 20_000)

    def attend(scores, values):
        return ops.spmm(graph, ops.edge_softmax(graph, scores, 0.2), values)

    assert_matches_reference(attend, make_inputs((20_000, 2, 8), (20_000, 8, 8)))


@parametrize_graphs
@pytest.mark.parametrize("width", [1, 37])
def test_neighbor_max(name, width):
    graph = CsrGraph.from_edge_index(*EDGE_CASE_GRAPHS[name])
    with_ties = torch.randn(graph.num_senders, width).round().requires_grad_()
    assert_matches_reference(lambda values: ops.neighbor_max(graph, values), [with_ties])
