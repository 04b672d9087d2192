"""Time GAT on a GPU against PyG, with the reference backend and with Triton.

This times an epoch on PPI and on a generated graph, then Cora's seeds as one command. --dry-run checks the
same steps on the CPU, with tiny sizes and without Triton; its timings are not meaningful.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from typing import TYPE_CHECKING

from benchmarks.epoch import (
    DEFAULT_BACKEND,
    TRITON_BACKEND,
    EpochOptions,
    compare_programs,
    format_size_overrides,
    print_epoch_header,
)
from benchmarks.measurement import add_rounds_argument, call_in_subprocess, print_header, print_row
from benchmarks.seeds import time_seeds

if TYPE_CHECKING:
    from gnn_runner.data.dataset import Dataset

BASELINE = "PyG example, serial seeds"
DRY_RUN_OPTIONS = {"device": "cpu", "rounds": 1, "seeds": 2, "nodes": 200, "edges": 1000}


def train_baseline_seeds(device: str, epoch_counts: list[int]) -> None:
    import torch

    from benchmarks.baselines.gat import build_citation_epoch, move_to_device
    from gnn_runner.data.planetoid import load_planetoid

    cora = move_to_device(load_planetoid("cora"), device)
    for seed, epoch_count in enumerate(epoch_counts):
        torch.manual_seed(seed)
        run_epoch = build_citation_epoch(cora, 1, "example")
        for _ in range(epoch_count):
            run_epoch()


def time_baseline_seeds(device: str, epoch_counts: list[int]) -> float:
    """Time the baseline in a new process, so that imports and CUDA initialization are included."""
    start_time = time.perf_counter()
    call_in_subprocess(train_baseline_seeds, device, epoch_counts)
    return time.perf_counter() - start_time


def compare_seeds(seed_count: int, worker_count: int, options: EpochOptions) -> None:
    """Print the time of each program. The baseline trains for the epoch counts of gnn-run's seeds."""
    shared = ["model=gat", "dataset=cora", f"trainer.device={options.device}"]
    shared += [f"executor.workers={worker_count}", *options.overrides]
    backends = {TRITON_BACKEND: [*shared, "trainer.kernels=triton"]} if options.with_triton else {}
    backends[DEFAULT_BACKEND] = shared
    # Fills the caches of data and of compiled kernels.
    for overrides in backends.values():
        time_seeds(1, *overrides)
    samples: dict[str, list[float]] = defaultdict(list)
    for _ in range(options.round_count):
        for name, overrides in backends.items():
            seconds, epoch_counts = time_seeds(seed_count, *overrides)
            samples[name].append(seconds)
        samples[BASELINE].append(time_baseline_seeds(options.device, epoch_counts))
    print_header(
        "Program", f"Seconds for {seed_count} Cora seeds, {worker_count} workers", "Speedup over PyG"
    )
    medians = {name: statistics.median(times) for name, times in samples.items()}
    for name, median in medians.items():
        print_row([name, f"{median:,.1f}", f"{medians[BASELINE] / median:.1f}×"])


def build_tiny_ppi() -> "Dataset":
    """Build the dataset that replaces PPI in a dry run."""
    import torch
    from torch_geometric.data import Data

    from gnn_runner.data.dataset import Dataset, create_split_masks

    generator, graphs = torch.Generator().manual_seed(0), []
    for split in (0, 0, 1, 2):
        x, edge_index = (
            torch.randn(20, 2, generator=generator),
            torch.randint(20, (2, 60), generator=generator),
        )
        graphs.append(Data(x, edge_index, y=(x > 0).float(), **create_split_masks(torch.full((20,), split))))
    return Dataset(tuple(graphs), "multilabel", ("a", "b"), synthetic=True)


def describe_gpu(device: str) -> str:
    import torch
    import triton

    return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}, Triton {triton.__version__}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cuda:0", help="one CUDA device")
    add_rounds_argument(parser)
    parser.add_argument("--seeds", type=int, default=100, help="seed count on Cora")
    parser.add_argument("--workers", type=int, default=min(8, os.cpu_count() or 1), help="executor.workers")
    parser.add_argument("--nodes", type=int, default=1_000_000, help="node count of the generated graph")
    parser.add_argument("--edges", type=int, default=10_000_000, help="edge count of the generated graph")
    parser.add_argument("--dry-run", action="store_true", help="use the CPU and tiny sizes instead")


def run_benchmark(options: argparse.Namespace) -> None:
    if dry_run := options.dry_run:
        vars(options).update(DRY_RUN_OPTIONS)
    shared = EpochOptions(
        options.device, with_triton=not dry_run, round_count=options.rounds, round_seconds=0 if dry_run else 2
    )
    print("Dry run" if dry_run else describe_gpu(options.device), end="\n\n", flush=True)

    print_epoch_header()
    ppi = shared._replace(overrides=("dataset._target_=benchmarks.gpu.build_tiny_ppi",) * dry_run)
    compare_programs("gat_ppi", ppi)
    generated = shared._replace(overrides=format_size_overrides(options.nodes, options.edges))
    compare_programs("gat_generated", generated)
    print()
    compare_seeds(
        options.seeds, options.workers, shared._replace(overrides=("trainer.max_epochs=2",) * dry_run)
    )
