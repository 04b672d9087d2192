"""Measure GAT on large generated graphs: the time and memory of commands, and the time of a sampled batch.

At --scale 1 this needs 10 GB of memory and 3 GB in GNN_RUN_CACHE.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from typing import TYPE_CHECKING

from benchmarks.measurement import GNN_RUN

if TYPE_CHECKING:
    from gnn_runner.training.trainer import Trainer

PARTS = "full-batch", "sampled", "batch"
# In millions of nodes and edges.
FULL_BATCH_SIZE, SAMPLED_SIZE = (1, 20), (3, 50)
BATCH_SIZE, FANOUT, TIMED_BATCH_COUNT, ROUND_COUNT = 1024, 10, 50, 7


def scale_size(millions: tuple[int, int], scale: float) -> tuple[int, int]:
    node_count, edge_count = (2 * round(count * 500_000 * scale) for count in millions)
    return node_count, edge_count


def measure_command(title: str, *arguments: str) -> None:
    """Print the command's wall time and peak memory, which includes pages mapped from the cache."""
    start_time = time.perf_counter()
    process = subprocess.Popen([GNN_RUN, *arguments])
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        raise SystemExit(f"{title} exited with status {os.waitstatus_to_exitcode(wait_status)}.")
    seconds = time.perf_counter() - start_time
    print(f"== {title}: {seconds:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB", flush=True)


def measure_training_and_prediction(size: tuple[int, int], *overrides: str) -> None:
    title = f"{size[0]:,} nodes, {size[1]:,} edges, {' '.join(overrides)}"
    dataset = "dataset=generated", f"dataset.num_nodes={size[0]}", f"dataset.num_edges={size[1]}"
    with tempfile.TemporaryDirectory() as directory:
        measure_command(title, *dataset, "trainer.device=cpu", f"out={directory}/runs", *overrides)
        paths = f"run={directory}/runs", f"to={directory}/scores.parquet"
        measure_command("predict", "predict", *paths, "device=cpu")


def build_trainer(size: tuple[int, int]) -> "Trainer":
    """Build a trainer whose epoch has `TIMED_BATCH_COUNT` batches, and run one warm-up epoch."""
    from gnn_runner.data.generated import load_generated
    from gnn_runner.nn import GAT
    from gnn_runner.training.settings import TrainerSettings
    from gnn_runner.training.trainer import Trainer

    dataset = load_generated(*size)
    (graph,) = dataset.graphs
    graph.train_mask = graph.train_mask & (graph.train_mask.cumsum(0) <= TIMED_BATCH_COUNT * BATCH_SIZE)
    model = GAT(dataset.num_features, len(dataset.classes), dropout=0.1, attention_dropout=0.1)
    trainer = Trainer(model, dataset, TrainerSettings(batch_size=BATCH_SIZE, fanout=FANOUT, device="cpu"))
    trainer.train_epoch()
    return trainer


def compare_batch_times(scale: float) -> None:
    trainers = [build_trainer(scale_size(SAMPLED_SIZE, factor)) for factor in (scale / 10, scale)]
    samples: list[list[float]] = [[], []]
    for _ in range(ROUND_COUNT):
        for trainer, times in zip(trainers, samples, strict=True):
            start_time = time.perf_counter()
            trainer.train_epoch()
            times.append((time.perf_counter() - start_time) / TIMED_BATCH_COUNT)
    small, large = (statistics.median(times) * 1e3 for times in samples)
    print(f"== A batch: {large:.1f} ms, {small:.1f} ms on a tenth of the graph, ratio {large / small:.2f}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1.0, help="factor on the node and edge counts")


def run_benchmark(options: argparse.Namespace) -> None:
    if "full-batch" in options.parts:
        measure_training_and_prediction(scale_size(FULL_BATCH_SIZE, options.scale), "trainer.max_epochs=3")
    if "sampled" in options.parts:
        size = scale_size(SAMPLED_SIZE, options.scale)
        measure_training_and_prediction(size, "trainer=sampled", "trainer.max_epochs=1")
    if "batch" in options.parts:
        compare_batch_times(options.scale)
