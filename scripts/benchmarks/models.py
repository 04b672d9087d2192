"""Time an epoch of each model on each kind of task, against the same model in plain PyG.

Models have their default sizes. gnn-run has its default thread count, and PyG its best. Both run in this
process, in alternating rounds, with the allocator thresholds of the command.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch

from benchmarks.baselines.models import build_epoch
from benchmarks.measurement import add_rounds_argument, list_thread_counts, print_header, print_row
from benchmarks.tables import generate_tables
from benchmarks.training import compose_experiment, execute_experiment
from gnn_runner.executors.allocator import retain_freed_memory
from gnn_runner.experiments.components import apply_graph_transforms, load_dataset, specify_model

MODELS = ("mlp", "gcn", "chebyshev", "sage", "gat", "rgat", "egnn_c")
# The published timings use these rates, not the models' defaults.
DROPOUT_RATES = {"gat": 0.6, "rgat": 0.5}
TABLE_ROW_COUNT, MIN_BASELINE_SECONDS = 30_000, 0.7
_TABLE = "dataset=table dataset.nodes={directory}/nodes.csv dataset.edges={directory}/edges.csv"
# name: (overrides, timed epochs of gnn-run)
TASKS = {
    "tiny": ("dataset=generated dataset.num_nodes=100 dataset.num_edges=400", 100),
    "cora": ("dataset=cora_directed dataset.split=dense", 40),
    "dense": ("dataset=generated dataset.num_nodes=1500 dataset.num_edges=150000", 20),
    "ppi": ("dataset=ppi", 3),
    "accounts": (f"{_TABLE} dataset.label=flagged dataset.exclude=disputed", 20),
    "payments": (f"{_TABLE} dataset.edge_label=disputed dataset.exclude=flagged", 20),
    "molecules": ("dataset=freesolv", 15),
}
# PyG's RGAT copies a weight matrix for each edge, and takes minutes on these.
SKIPPED_CASES = {("rgat", "cora"), ("rgat", "ppi")}


def compute_median_interval(end_times: list[float]) -> float:
    """Return the median epoch time. The first epoch has no start time, and so serves as the warm-up."""
    return statistics.median(end - start for start, end in pairwise(end_times))


def time_epoch(overrides: list[str], epoch_count: int) -> float:
    with tempfile.TemporaryDirectory() as output_directory:
        experiment = compose_experiment([*overrides, f"out={output_directory}"], epoch_count + 1)
        end_times = list[float]()
        execute_experiment(experiment, lambda: end_times.append(time.perf_counter()))
    return compute_median_interval(end_times)


def time_baseline_epoch(run_epoch: Callable[[], float], thread_count: int) -> float:
    torch.set_num_threads(thread_count)
    end_times = list[float]()
    while len(end_times) < 2 or end_times[-1] - end_times[0] < MIN_BASELINE_SECONDS:
        run_epoch()
        end_times.append(time.perf_counter())
    return compute_median_interval(end_times)


def measure_speedup(overrides: list[str], epoch_count: int, round_count: int) -> str:
    overrides = [*overrides, "recipe=none", "trainer.device=cpu"]
    experiment = compose_experiment(overrides, 1)
    dataset = load_dataset(experiment.dataset, experiment.seed)
    model = specify_model(experiment, dataset).build()
    time_baseline = partial(
        time_baseline_epoch, build_epoch(model, apply_graph_transforms(experiment.model, dataset))
    )
    thread_count = min(list_thread_counts(), key=time_baseline)
    samples = [(time_epoch(overrides, epoch_count), time_baseline(thread_count)) for _ in range(round_count)]
    seconds, baseline_seconds = map(statistics.median, zip(*samples, strict=True))
    return f"{baseline_seconds / seconds:.1f}× ({seconds * 1e3:,.1f} ms)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    add_rounds_argument(parser)


def run_benchmark(options: argparse.Namespace) -> None:
    retain_freed_memory()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    print_header("Speedup over PyG", *options.tasks)
    with tempfile.TemporaryDirectory() as directory:
        generate_tables(Path(directory), TABLE_ROW_COUNT)
        for model in options.models:
            cells = [model]
            for task in options.tasks:
                template, epoch_count = TASKS[task]
                overrides = [f"model={model}", *template.format(directory=directory).split()]
                overrides += [f"model.dropout={DROPOUT_RATES[model]}"] if model in DROPOUT_RATES else []
                is_skipped = (model, task) in SKIPPED_CASES
                cells.append("" if is_skipped else measure_speedup(overrides, epoch_count, options.rounds))
            print_row(cells)
