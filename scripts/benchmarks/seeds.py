"""Time GAT's seeds on Cora as one command: on one core, on two cores, and against PyG's example."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.epoch import EpochOptions, measure_baseline
from benchmarks.measurement import GAT_ON_CORA, GNN_RUN, add_rounds_argument, read_results, time_command


def time_seeds(seed_count: int, *overrides: str, core_count: int | None = None) -> tuple[float, list[int]]:
    """Return the command's wall time in seconds, and the epoch count of each seed."""
    with tempfile.TemporaryDirectory() as output_directory:
        command = GNN_RUN, *overrides, f"runs={seed_count}", f"out={output_directory}"
        seconds = time_command(*command, core_count=core_count)
        return seconds, [result["epochs"] for result in read_results(Path(output_directory))]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_rounds_argument(parser)
    parser.add_argument("--seeds", type=int, default=20, help="seed count")
    parser.add_argument("--max-epochs", type=int, help="default: that of the paper's recipe")


def run_benchmark(options: argparse.Namespace) -> None:
    overrides = [*GAT_ON_CORA, *[f"trainer.max_epochs={options.max_epochs}"] * bool(options.max_epochs)]
    # Fills the caches of data and of compiled kernels.
    time_seeds(1, *overrides, core_count=1)
    samples: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(options.rounds):
        for core_count, times in samples.items():
            seconds, epoch_counts = time_seeds(options.seeds, *overrides, core_count=core_count)
            times.append(seconds)
    serial, parallel = map(statistics.median, samples.values())
    print(
        f"{options.seeds} Cora seeds: {serial:.1f} s on one core, {parallel:.1f} s on two, "
        f"ratio {parallel / serial:.2f}",
        flush=True,
    )
    # Extrapolated, because PyG would take half an hour for all epochs.
    epoch_count = sum(epoch_counts)
    baseline = measure_baseline("gat_cora", "PyG example", EpochOptions(round_count=options.rounds))
    ratio = baseline * epoch_count / parallel
    print(f"PyG's example, {epoch_count:,} epochs of {baseline * 1e3:.0f} ms: {ratio:.1f}× that")
