"""Measurement and verification of the receptive field of a convolution."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gnn_runner.nn.pyg.subgraph import EdgeBlock, EdgeIndexGraph, ReceptiveField
from gnn_runner.ops.sampling import NO_SAMPLING, SamplingParameters

MAX_HOP_COUNT = 16
# An edge of the synthetic graph spans at most two indices, so `MAX_HOP_COUNT` hops reach half of its nodes.
SYNTHETIC_NODE_COUNT = 4 * MAX_HOP_COUNT
# A larger graph is verified on a neighbor sample, which has fewer edges than this.
MAX_VERIFIED_EDGES, SAMPLE_HOP_COUNT, SAMPLE_FANOUT = 20_000, 3, 10
VERIFIED_TARGET_COUNT = 16
# The error that a different summation order can cause, relative to the largest output.
TOLERANCE = 1e-4


class ConvProbe(NamedTuple):
    """Hold a convolution, as a CPU function from `(x, block)` to receiver outputs, and the width of `x`."""

    compute: Callable[[Tensor, EdgeBlock], Tensor]
    in_channels: int


@contextmanager
def use_random_weights(conv: nn.Module) -> Iterator[Callable[..., Any]]:
    """Yield `conv` as a function in evaluation mode with random weights on the CPU.

    Its own weights could hide a dependency, for example behind a gate that is initialized to zero.
    """
    generator, modes = _create_generator(), {module: module.training for module in conv.modules()}
    state = {name: buffer.cpu() for name, buffer in conv.named_buffers()}
    for name, parameter in conv.named_parameters():
        if not parameter.is_floating_point():
            state[name] = parameter.cpu()
        elif parameter.dim() < 2:
            state[name] = torch.rand(parameter.shape, generator=generator)
        else:
            state[name] = torch.randn(parameter.shape, generator=generator) / max(parameter.shape) ** 0.5
    conv.eval()
    try:
        with torch.random.fork_rng(devices=[]):
            yield lambda *args, **kwargs: torch.func.functional_call(conv, state, args, kwargs)
    finally:
        for module, is_training in modes.items():
            module.training = is_training


def measure_receptive_field(probe: ConvProbe, edge_dim: int | None) -> ReceptiveField | None:
    """Return the smallest field with exact outputs on a synthetic graph, or None if there is none."""
    graph = _create_synthetic_graph(edge_dim)
    hop_count = _measure_hop_count(probe, graph)
    if hop_count is None:
        return None
    targets = torch.arange(0, graph.num_nodes, 2 * hop_count + 5, dtype=torch.int32)
    candidates = (
        ReceptiveField(count, *degree_flags)
        for count in (hop_count, hop_count + 1)
        for degree_flags in ((False, False), (True, False), (True, True))
    )
    return next((field for field in candidates if _is_exact(probe, graph, field, targets)), None)


def verify_receptive_field(probe: ConvProbe, graph: EdgeIndexGraph, field: ReceptiveField) -> bool:
    """Return whether `field` gives exact outputs for some nodes of `graph` that have incoming edges."""
    receivers = graph.edge_index[1]
    if not len(receivers):
        return True
    indices = torch.randint(len(receivers), (VERIFIED_TARGET_COUNT,), generator=_create_generator())
    targets = receivers[indices].unique().int()
    if len(receivers) + graph.num_nodes > MAX_VERIFIED_EDGES:
        sampling = SamplingParameters(SAMPLE_FANOUT)
        nodes, block = graph.extract_block(targets, ReceptiveField(SAMPLE_HOP_COUNT), sampling)
        graph = EdgeIndexGraph(block.edge_index, len(nodes), block.edge_attr)
        targets = torch.arange(len(targets), dtype=torch.int32)
    return _is_exact(probe, graph, field, targets)


def _create_generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


def _create_synthetic_graph(edge_dim: int | None) -> EdgeIndexGraph:
    """Create an undirected path, with random directed shortcuts and self-loops that vary the degrees."""
    generator, nodes = _create_generator(), torch.arange(SYNTHETIC_NODE_COUNT)
    path, shortcuts = torch.stack([nodes[:-1], nodes[1:]]), torch.stack([nodes[:-2], nodes[2:]])
    optional = torch.cat([shortcuts, shortcuts.flip(0), nodes.expand(2, -1)], 1)
    optional = optional[:, torch.rand(optional.shape[1], generator=generator) < 0.5]
    edge_index = torch.cat([path, path.flip(0), optional], 1)
    edge_attr = torch.rand(edge_index.shape[1], edge_dim, generator=generator) if edge_dim else None
    return EdgeIndexGraph(edge_index, len(nodes), edge_attr)


@torch.enable_grad()
def _measure_hop_count(probe: ConvProbe, graph: EdgeIndexGraph) -> int | None:
    """Return the distance of the farthest node with a gradient from node 0, or None beyond the maximum.

    A comparison of outputs would miss distant nodes, whose effect is within the tolerance.
    """
    generator = _create_generator()
    x = torch.randn(graph.num_nodes, probe.in_channels, generator=generator, requires_grad=True)
    output = probe.compute(x.clone(), graph.full_block)[0]
    (gradient,) = torch.autograd.grad(output, x, torch.randn(output.shape, generator=generator))
    is_missing, target = gradient.ne(0).any(1), torch.zeros(1, dtype=torch.int32)
    for hop_count in range(MAX_HOP_COUNT + 1):
        is_missing[graph.extract_block(target, ReceptiveField(hop_count), NO_SAMPLING)[0]] = False
        if not is_missing.any():
            return hop_count
    return None


@torch.no_grad()
def _is_exact(probe: ConvProbe, graph: EdgeIndexGraph, field: ReceptiveField, targets: Tensor) -> bool:
    x = torch.randn(graph.num_nodes, probe.in_channels, generator=_create_generator())
    nodes, block = graph.extract_block(targets, field, NO_SAMPLING)
    actual = probe.compute(x[nodes], block)
    expected = probe.compute(x, graph.full_block)[targets]
    return bool((actual - expected).abs().max() <= TOLERANCE * expected.abs().max())
