"""The pair score and the softmax over per-edge logits: kernels against the reference, and dense formulas."""

import pytest
import torch
from torch.nn.functional import leaky_relu

from gnn_runner import ops
from gnn_runner.ops import CsrGraph, reference
from tests.graphs import assert_same_with_gradients, make_random_edges
from tests.ops.test_primitives import (
    assert_matches_reference,
    build_edge_case_graph,
    make_inputs,
    parametrize_graphs,
    to_float64,
)

parametrize_variants = pytest.mark.parametrize(
    ("activation", "feature_count"), [("leaky_relu", 0), ("tanh", 0), ("leaky_relu", 3), ("tanh", 1)]
)


def make_pair_inputs(graph, heads, width, feature_count):
    shapes = [(graph.num_receivers, heads, width), (graph.num_senders, heads, width), (heads, width)]
    edge_shapes = [(graph.num_edges, feature_count), (feature_count, heads, width)]
    return make_inputs(*shapes, *(edge_shapes if feature_count else ()))


def compute_scores(graph, activation, receiver_values, sender_values, vector, features=None, projection=None):
    options = {"activation": activation, "edge_features": features, "edge_projection": projection}
    return ops.pair_scores(graph, receiver_values, sender_values, vector, negative_slope=0.3, **options)


def assert_scores_match_reference(graph, activation, *sizes):
    inputs = make_pair_inputs(graph, *sizes)
    assert_matches_reference(lambda *tensors: compute_scores(graph, activation, *tensors), inputs)


@parametrize_graphs
@pytest.mark.parametrize("width", [7])
def test_pair_scores_on_edge_case_graphs(device, name, width):
    assert_scores_match_reference(build_edge_case_graph(name, device), "leaky_relu", 2, width, 2)


@parametrize_variants
@pytest.mark.parametrize(("heads", "width"), [(1, 1), (8, 8), (3, 17), (19, 2), (2, 121)])
def test_pair_scores_on_rectangular_graph(device, heads, width, activation, feature_count):
    graph = build_edge_case_graph("random", device).select(torch.tensor([5, 0, 5, 39]))
    assert_scores_match_reference(graph, activation, heads, width, feature_count)


def test_pair_scores_across_segments_and_edge_blocks(device, monkeypatch):
    monkeypatch.setattr(reference, "EDGE_BLOCK_ELEMENTS", 6 * 101)
    edge_index = torch.randint(3, (2, 270))
    assert_scores_match_reference(CsrGraph.from_edge_index(edge_index, 3), "tanh", 2, 3, 2)


@parametrize_graphs
@pytest.mark.parametrize("heads", [1, 19])
def test_segment_softmax(device, name, heads):
    graph = build_edge_case_graph(name, device)
    inputs = make_inputs((graph.num_edges, heads))
    assert_matches_reference(lambda logits: ops.segment_softmax(graph, logits + 200), inputs)


def test_tanh_is_accurate_over_float32_range(device):
    magnitudes = torch.cat([torch.logspace(-15, 30, 46), torch.linspace(0, 10, 200)])
    x = torch.cat([magnitudes, -magnitudes, torch.tensor([torch.inf, -torch.inf, torch.nan])]).view(-1, 1, 1)
    graph = CsrGraph.from_edge_index(torch.arange(len(x)).expand(2, -1), len(x))
    actual = compute_scores(graph, "tanh", x, torch.zeros_like(x), torch.ones(1, 1))
    torch.testing.assert_close(actual, x[:, 0].tanh(), rtol=1e-6, atol=0, equal_nan=True)


@parametrize_variants
def test_reference_matches_dense_formula(monkeypatch, activation, feature_count):
    monkeypatch.setattr(reference, "EDGE_BLOCK_ELEMENTS", 30)
    # More receivers than senders, all connected.
    graph = CsrGraph.from_matrix(torch.ones(5, 4))
    inputs = to_float64(make_pair_inputs(graph, 2, 3, feature_count))
    x = inputs[0][:, None] + inputs[1]
    if feature_count:
        x = x + torch.einsum("ijf,fhw->ijhw", inputs[3].view(5, 4, -1), inputs[4])
    logits = torch.einsum("ijhw,hw->ijh", x.tanh() if activation == "tanh" else leaky_relu(x, 0.3), inputs[2])
    actual = ops.segment_softmax(graph, compute_scores(graph, activation, *inputs))
    assert_same_with_gradients(actual, inputs, logits.softmax(1).flatten(0, 1), inputs, tolerance=1e-10)


@pytest.mark.parametrize("kernels", [True, False])
def test_no_saved_tensor_has_edges_times_width_elements(monkeypatch, kernels):
    monkeypatch.setattr(reference, "EDGE_BLOCK_ELEMENTS", 2000)
    graph, sizes = CsrGraph.from_edge_index(make_random_edges(5, 300), 5), []
    inputs = make_pair_inputs(graph, 2, 16, 1)
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda _: None)
    with ops.use_kernels(kernels), hooks:
        out = compute_scores(graph, "tanh", *inputs)
    assert out.requires_grad and sum(sizes) <= sum(tensor.numel() for tensor in inputs)


def test_result_is_independent_of_thread_count():
    graph, results = CsrGraph.from_edge_index(make_random_edges(700, 20_000), 700), []
    inputs, previous_count = make_pair_inputs(graph, 3, 5, 2), torch.get_num_threads()
    try:
        for thread_count in (1, 2):
            torch.set_num_threads(thread_count)
            out = ops.segment_softmax(graph, compute_scores(graph, "tanh", *inputs))
            results.append((out, *torch.autograd.grad(out, inputs, out.detach())))
    finally:
        torch.set_num_threads(previous_count)
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("receiver_values", torch.ones(4, 2, 3)),
        ("sender_values", torch.ones(4, 2, 2)),
        ("vector", torch.ones(6)),
        ("edge_features", torch.ones(19, 2)),
        ("edge_features", None),
        ("edge_projection", torch.ones(1, 2, 3)),
        ("activation", "relu"),
    ],
)
def test_invalid_argument_raises(name, value):
    graph = CsrGraph.from_matrix(torch.ones(5, 4))
    names = "receiver_values", "sender_values", "vector", "edge_features", "edge_projection"
    arguments = dict(zip(names, make_pair_inputs(graph, 2, 3, 2), strict=True))
    with pytest.raises(ValueError, match=f"^{name} "):
        ops.pair_scores(graph, **arguments | {name: value})


@pytest.mark.gpu
@parametrize_variants
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_gpu_is_deterministic_without_synchronization(triton_device, activation, feature_count):
    endpoints = torch.repeat_interleave(torch.tensor([100_000, *range(300)]))
    graph = CsrGraph.from_edge_index(torch.stack([endpoints[torch.randperm(len(endpoints))], endpoints]), 301)
    inputs, results = make_pair_inputs(graph, 8, 8, feature_count), []
    for mode in ("default", "error"):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            out = ops.segment_softmax(graph, compute_scores(graph, activation, *inputs))
            results.append((out, *torch.autograd.grad(out, inputs, out.detach())))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*results, rtol=0, atol=0)
