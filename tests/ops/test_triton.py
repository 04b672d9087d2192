"""Tests specific to the Triton kernels. The other files here cover them through the `device` fixture."""

import ast
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.ops import CsrGraph, primitives, reference
from gnn_runner.ops.masks import DropoutMask
from gnn_runner.storage import PACKAGE_DIRECTORY
from tests.graphs import assert_same_with_gradients

pytest.importorskip("triton")

from gnn_runner.ops.cuda import launch
from gnn_runner.ops.cuda.backend import BACKEND
from gnn_runner.ops.cuda.segments import SEGMENT_SIZE, STEP_SIZE

SEGMENT_EDGES = SEGMENT_SIZE.value
# These run in the interpreter too, so they are marked only where there is a GPU.
pytestmark = [pytest.mark.gpu] * torch.cuda.is_available()


def build_graph(degrees):
    """Build a random graph in which node `i` has `degrees[i]` incoming and outgoing edges."""
    endpoints = torch.repeat_interleave(torch.tensor(degrees))
    return CsrGraph.from_edge_index(
        torch.stack([endpoints[torch.randperm(len(endpoints))], endpoints]), len(degrees)
    )


def make_attention_inputs(graph, heads, width):
    shapes = (graph.num_senders, heads, width), (2, heads, width), (2, heads), (graph.num_edges, heads)
    return [(torch.randn(shape) / 2).requires_grad_() for shape in shapes]


def attend(graph, values, vectors, bias, log_prior):
    alpha = ops.edge_softmax(graph, ops.head_scores(values, vectors, bias), 0.2, log_prior)
    return ops.spmm(graph, alpha, values)


@pytest.mark.parametrize(
    ("degrees", "heads", "width"),
    [
        ([0, SEGMENT_EDGES, 0, SEGMENT_EDGES - 1, 2, 2 * SEGMENT_EDGES - 1, 0], 2, 3),
        ([3, (STEP_SIZE.value + 2) * SEGMENT_EDGES, 1], 1, 2),
        ([2] * 9, 67, 1),
        ([2] * 37, 1, 67),
        pytest.param([1, 100_000, 0, 7], 8, 8, marks=pytest.mark.slow),
    ],
    ids=["rows that end at boundaries", "more tails than a step", "many heads", "wide", "100,000 edges"],
)
def test_rows_and_columns_span_programs(triton_device, degrees, heads, width):
    graph = build_graph(degrees)
    inputs = make_attention_inputs(graph, heads, width)
    double_inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]
    assert_same_with_gradients(attend(graph, *inputs), inputs, attend(graph, *double_inputs), double_inputs)


@pytest.mark.parametrize(
    ("degrees", "width"),
    [
        ([2, 2 * SEGMENT_EDGES + 9, 0, 5], 3),
        pytest.param([3, 20 * SEGMENT_EDGES - 3, SEGMENT_EDGES], 67, marks=pytest.mark.slow),
    ],
)
def test_scan_carries_across_segments(triton_device, degrees, width):
    graph = build_graph(degrees)
    segments = ops.sort_segments(graph, torch.randn(len(degrees), 2))
    # Random splits cover each column. They do not match the senders', so only `left` has a valid gradient.
    columns = torch.repeat_interleave(segments.offsets.diff())
    splits = (
        segments.offsets[columns] + (torch.rand(len(columns)) * (segments.offsets.diff()[columns] + 1)).int()
    )
    segments = segments._replace(receivers=segments.receivers._replace(splits=splits))
    left, right = torch.randn(2, graph.num_edges, 2) / graph.num_edges**0.5
    inputs = left.requires_grad_(), right, torch.randn(len(degrees), width)
    expected = ops.segmented_scan(segments, *(tensor.double() for tensor in inputs))
    assert_same_with_gradients(ops.segmented_scan(segments, *inputs), [left], expected, [left])


@pytest.mark.parametrize("bits", [1, 2**31 - 1, 2**31, 2**32 - 1])
def test_mask_matches_reference_around_sign_bit(triton_device, bits):
    x, mask = torch.randn(500, 3), DropoutMask(bits, bits, min(bits, 2**32 - 2**28), 2.5)
    assert torch.equal(BACKEND.multi_head_dropout(x, 2, mask), reference.multi_head_dropout(x, 2, mask))


@pytest.fixture
def launched_kernels(monkeypatch):
    """Record the names of launched kernels instead of running them."""
    names = []
    monkeypatch.setattr(launch, "_launch_on_device", lambda device, kernel, *_: names.append(kernel.__name__))
    return names


@pytest.mark.parametrize(
    ("kernels", "dtype", "expected"),
    [("triton", torch.float32, 1), ("triton", torch.float64, 0), (True, torch.float32, 0), (False, None, 0)],
)
def test_dispatch_requires_option_and_float32(triton_device, launched_kernels, kernels, dtype, expected):
    with ops.use_kernels(kernels):
        ops.dropout(torch.ones(3, dtype=dtype), 0.5)
    assert len(launched_kernels) == expected


def test_cpu_uses_numba_without_interpreter(launched_kernels, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    with ops.use_kernels("triton"):
        out = ops.multi_head_dropout(torch.ones(3, 1, requires_grad=True), 0.5, 2)
    assert out.grad_fn.name() == "MultiHeadDropoutBackward" and not launched_kernels


def test_backward_on_another_thread_uses_triton(triton_device, launched_kernels):
    out = ops.dropout(torch.ones(3, requires_grad=True), 0.5).sum()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(out.backward).result()
    assert launched_kernels == ["multi_head_dropout"] * 2


def test_missing_triton_raises(monkeypatch):
    monkeypatch.setattr(primitives, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="needs Triton"), ops.use_kernels("triton"):
        pass


def test_device_mismatch_raises(triton_device):
    graph = build_graph([1, 2]).to(torch.device("meta"))
    with pytest.raises(ValueError, match="on one device"):
        ops.spmm(graph, torch.ones(3, 1), torch.ones(2, 1, 1))


def test_launch_plan_does_not_retain_graph(triton_device, launched_kernels):
    graph = build_graph([1, 2])
    ops.spmm_transposed(graph, torch.ones(3, 1), torch.ones(2, 1, 1))
    graph_reference = weakref.ref(graph)
    del graph
    assert launched_kernels and graph_reference() is None


def find_kernel_names():
    """Find the functions whose `triton.jit` decorator has arguments. The others are inlined into them."""
    files = (PACKAGE_DIRECTORY / "ops" / "cuda").glob("*.py")
    nodes = (node for file in files for node in ast.parse(file.read_text(encoding="utf-8")).body)
    return {
        node.name
        for node in nodes
        if any("triton.jit(" in ast.unparse(line) for line in getattr(node, "decorator_list", ()))
    }


@pytest.mark.parametrize(
    "arguments",
    [
        "2 3 one",
        *(pytest.param(f"{s} all", marks=pytest.mark.slow) for s in ("1 1", "8 8", "6 121", "4 256")),
    ],
)
def test_every_kernel_compiles_for_sm_80_and_sm_90(arguments):
    result = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-m", "tests.ops.compile_triton", *arguments.split()],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert set(result.stdout.splitlines()) == {
        f"{name} {sm}" for name in find_kernel_names() for sm in (80, 90)
    }


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_gpu_is_deterministic_without_synchronization(triton_device):
    graphs = [build_graph([100_000, *range(1000)])]
    graphs.append(graphs[0].to(triton_device))
    inputs, results = make_attention_inputs(graphs[0], 8, 8), []
    for graph, mode in zip(graphs, ("default", "error"), strict=True):
        torch.cuda.set_sync_debug_mode(mode)
        try:
            out = attend(graph, *inputs)
            results.append((out, *torch.autograd.grad(out, inputs, out.detach())))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.gpu
def test_kernels_launch_on_tensor_device(triton_device):
    if torch.cuda.device_count() < 2:
        pytest.skip("one CUDA device")
    graph, second = build_graph([3, 1000, 1]), torch.device("cuda:1")
    inputs = make_attention_inputs(graph, 2, 3)
    moved = attend(graph.to(second), *(tensor.to(second) for tensor in inputs))
    assert moved.device == second
    assert_same_with_gradients(moved.to(triton_device), inputs, attend(graph, *inputs), inputs)


@pytest.mark.gpu
def test_indices_beyond_32_bits(triton_device):
    nodes, width = 2**23 + 2, 256
    if torch.cuda.mem_get_info()[0] < 3 * 4 * nodes * width:
        pytest.skip("needs 26 GB on the GPU")
    graph = CsrGraph.from_edge_index(torch.tensor([[nodes - 1], [nodes - 2]]), nodes)
    values = torch.zeros(nodes, 1, width)
    values[-1] = torch.arange(width)
    assert torch.equal(ops.spmm(graph, torch.ones(1, 1), values)[-2], values[-1])
    scores = ops.head_scores(values, torch.ones(2, 1, width), torch.zeros(2, 1))
    assert scores[-1].flatten().tolist() == [sum(range(width))] * 2
    assert 0 < ops.dropout(values, 0.5)[-1].count_nonzero() < width - 1
