"""Time a forward and backward pass of each layer against PyG's, on graphs of several shapes.

Both layers receive `edge_index` in every call, and dense inputs that require a gradient. They alternate in
this process, which has the default allocator settings, as a user's own program would.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg

from benchmarks.measurement import print_header, print_row
from gnn_runner import nn as gnn

RELATION_COUNT, MIN_SECONDS, MIN_ROUNDS = 4, 2, 3
# Nodes, edges and features.
GRAPHS = {
    "tiny": (30, 120, 16),
    "small": (3_000, 12_000, 300),
    "dense": (1_000, 300_000, 32),
    "large": (100_000, 1_000_000, 64),
}
LayerFactory = Callable[[int], nn.Module]
LAYERS: dict[str, tuple[LayerFactory, LayerFactory]] = {
    **{
        f"GAT {heads} × {width}": (
            partial(gnn.GATLayer, out_channels=width, heads=heads, attention_dropout=0.5),
            partial(pyg.GATConv, out_channels=width, heads=heads, dropout=0.5),
        )
        for heads, width in ((8, 8), (1, 5), (3, 50))
    },
    "GCN": (partial(gnn.GCNLayer, out_channels=48), partial(pyg.GCNConv, out_channels=48)),
    "Chebyshev": (partial(gnn.ChebyshevLayer, out_channels=48), partial(pyg.ChebConv, out_channels=48, K=3)),
    "GraphSAGE-mean": (partial(gnn.SageLayer, out_channels=48), partial(pyg.SAGEConv, out_channels=48)),
    "GraphSAGE-pool": (
        lambda width: gnn.SageLayer(width, 48, "pool", pool_channels=width),
        partial(pyg.SAGEConv, out_channels=48, aggr="max", project=True),
    ),
    "RGAT": (
        partial(gnn.RGATLayer, out_channels=4, num_relations=RELATION_COUNT, heads=2),
        partial(pyg.RGATConv, out_channels=4, num_relations=RELATION_COUNT, heads=2),
    ),
}


def time_step(layer: nn.Module, *inputs: Tensor) -> float:
    start_time = time.perf_counter()
    layer(*inputs).square().sum().backward()
    return time.perf_counter() - start_time


def measure_speedup(name: str, node_count: int, edge_count: int, feature_count: int) -> str:
    inputs = [
        torch.randn(node_count, feature_count, requires_grad=True),
        torch.randint(node_count, (2, edge_count)),
    ]
    inputs += [torch.randint(RELATION_COUNT, (edge_count,))] * (name == "RGAT")
    layers, start_time = [build(feature_count) for build in LAYERS[name]], time.perf_counter()
    samples: list[list[float]] = []
    # The first round is the warm-up.
    while len(samples) <= MIN_ROUNDS or time.perf_counter() - start_time < MIN_SECONDS:
        samples.append([time_step(layer, *inputs) for layer in layers])
    seconds, baseline_seconds = map(statistics.median, zip(*samples[1:], strict=True))
    return f"{baseline_seconds / seconds:.1f}× ({seconds * 1e3:,.2f} ms)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())


def run_benchmark(options: argparse.Namespace) -> None:
    torch.set_num_threads(options.threads)
    print_header("Speedup over PyG", *options.graphs)
    for name in LAYERS:
        print_row([name, *(measure_speedup(name, *GRAPHS[graph]) for graph in options.graphs)])
