"""Time a sweep and a search of GAT on Cora, on two cores.

The lower bound is an executor without overhead: one start-up, plus the runs' training time.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.measurement import GAT_ON_CORA, GNN_RUN, read_results, time_command

CORE_COUNT = 2


def time_training(output_directory: Path, max_epochs: int, *arguments: str) -> float:
    overrides = *GAT_ON_CORA, f"trainer.max_epochs={max_epochs}", f"out={output_directory}"
    return time_command(GNN_RUN, *arguments, *overrides, core_count=CORE_COUNT)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--runs", type=int, default=60, help="runs of the sweep, and trials of the search")
    parser.add_argument("--max-epochs", type=int, default=200, help="trainer.max_epochs of each run")


def run_benchmark(options: argparse.Namespace) -> None:
    learning_rates = ",".join(str(step / 5000) for step in range(1, options.runs + 1))
    commands = {
        "sweep": ("-m", f"trainer.lr={learning_rates}"),
        "search": ("tune", f"trials={options.runs}", "final_runs=2", "model.hidden=8"),
    }
    with tempfile.TemporaryDirectory() as directory:
        # The first of the two commands fills the caches.
        startup_seconds = min(time_training(Path(directory, name), 1) for name in ("cold", "warm"))
        for name, arguments in commands.items():
            seconds = time_training(Path(directory, name), options.max_epochs, *arguments)
            results = read_results(Path(directory, name))
            bound = startup_seconds + sum(result["train_seconds"] for result in results) / CORE_COUNT
            print(f"A {name} of {len(results)} runs: {seconds:.1f} s, {seconds / bound:.2f}× the lower bound")
