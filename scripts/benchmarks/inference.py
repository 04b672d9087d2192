"""Time `predict` and `explain` on generated tables, on two cores, against a script with DuckDB and PyG."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.measurement import GNN_RUN, time_command
from benchmarks.tables import generate_tables


def compare_inference(directory: Path, row_count: int) -> None:
    generate_tables(directory, row_count)
    files = f"dataset.nodes={directory}/nodes.csv", f"dataset.edges={directory}/edges.csv"
    dataset = "dataset=table", *files, "dataset.label=flagged", "dataset.exclude=disputed"
    trainer = "trainer.max_epochs=3", "trainer.device=cpu"
    time_command(GNN_RUN, "model=gat", *dataset, *trainer, f"out={directory}/runs", core_count=2)
    (run_directory,) = (path.parent for path in directory.rglob("result.json"))
    node_id = f"A{row_count // 20}"
    for subcommand, overrides in (("predict", files), ("explain", (f"node={node_id}",))):
        arguments = f"run={run_directory}", *overrides, "device=cpu", f"to={directory}/{subcommand}.csv"
        seconds = time_command(GNN_RUN, subcommand, *arguments, core_count=2)
        baseline = sys.executable, "-m", "benchmarks.baselines.inference", subcommand, str(directory), node_id
        ratio = time_command(*baseline, working_directory=Path(__file__).parents[1]) / seconds
        print(f"{subcommand} on {row_count:,} rows: {seconds:.1f} s. Baseline: {ratio:.1f}× that", flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000], help="edge row counts")


def run_benchmark(options: argparse.Namespace) -> None:
    for row_count in options.rows:
        with tempfile.TemporaryDirectory() as directory:
            compare_inference(Path(directory), row_count)
