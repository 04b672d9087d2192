"""Compiles the Triton kernels without a GPU, and prints each kernel's name and target architecture.

    python -m tests.ops.compile_triton HEADS WIDTH all|one

`one` compiles one variant per kernel: for a reduction, the pass over rows, which covers more code.
This runs as a subprocess because a process with `TRITON_INTERPRET=1` cannot compile kernels.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from gnn_runner.ops import CsrGraph
from gnn_runner.ops.cuda import launch
from gnn_runner.ops.cuda.backend import BACKEND
from gnn_runner.ops.masks import sample_mask

ARCHITECTURES = 80, 90
*SHAPE, VARIANTS = sys.argv[1:]
compiled_kernels = []


def install_fake_driver(architecture):
    driver = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    triton.runtime.driver.set_active(driver)


def compile_kernel(device, kernel, grid, arguments, constants):
    if VARIANTS == "one" and (kernel in compiled_kernels or constants.get("TAILS")):
        return
    compiled_kernels.append(kernel)
    for architecture in ARCHITECTURES:
        install_fake_driver(architecture)
        code = kernel.warmup(*arguments, grid=grid, **constants).asm
        assert code["cubin"] and f".target sm_{architecture}" in code["ptx"]
        assert "tt.atomic" not in code["ttir"], "an atomic sum has no fixed order"
        print(kernel.__name__, architecture)


def call_all_primitives(heads, width):
    graph = CsrGraph.from_edge_index(torch.randint(5, (2, 600)), 5)
    shapes = (5, heads, width), (2, heads, width), (2, heads), (600, heads)
    values, vectors, bias, log_prior = (torch.randn(shape, requires_grad=True) for shape in shapes)
    scores = BACKEND.head_scores(values, vectors, bias)
    alpha = sum(BACKEND.edge_softmax(graph, scores, 0.2, prior) for prior in (log_prior, None))
    features, projection = torch.randn(600, 3), torch.randn(3, heads, width)
    for arguments in (features, projection, 0.2), (None, None, None):
        logits = BACKEND.pair_scores(graph, values, values, vectors[0], *arguments)
        alpha = alpha + BACKEND.segment_softmax(graph, logits)
    out = BACKEND.spmm(graph, alpha, values)
    segments, factors = BACKEND.sort_segments(graph, torch.randn(5, 2)), torch.randn(600, 2)
    out = BACKEND.segmented_scan(segments, factors, factors, out[:, 0])
    BACKEND.multi_head_dropout(out, heads, sample_mask(0.6)).sum().backward()


if __name__ == "__main__":
    launch._launch_on_device = compile_kernel
    call_all_primitives(*map(int, SHAPE))
