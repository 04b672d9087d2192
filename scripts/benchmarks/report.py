"""Time `gnn-run report` on many runs, to all four formats and without plots."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import yaml

from benchmarks.measurement import GAT_ON_CORA, GNN_RUN, add_rounds_argument, time_command


def replicate_run(run_directory: Path, output_directory: Path, run_count: int, seed_count: int) -> None:
    """Write `run_count` copies of a run's result and config, as configurations of `seed_count` seeds."""
    result = json.loads((run_directory / "result.json").read_text())
    config = yaml.safe_load((run_directory / "config.yaml").read_text())
    for run_index in range(run_count):
        config_index, seed = divmod(run_index, seed_count)
        (directory := output_directory / f"cora/gat/{config_index}/seed-{seed}").mkdir(parents=True)
        result["seed"] = config["seed"] = seed
        result["fingerprints"]["settings"] = str(config_index)
        config["trainer"]["lr"] = (config_index + 1) / 1e5
        (directory / "result.json").write_text(json.dumps(result))
        (directory / "config.yaml").write_text(yaml.safe_dump(config))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_rounds_argument(parser)
    parser.add_argument("--runs", type=int, default=2000, help="run count, a multiple of 20")


def run_benchmark(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory:
        time_command(GNN_RUN, *GAT_ON_CORA, "trainer.max_epochs=2", f"out={directory}/original")
        (run_directory,) = Path(directory).glob("original/*/*/*/seed-0")
        output_files = [f"to={directory}/report.{suffix}" for suffix in ("md", "csv", "tex", "html")]
        for seed_count in (20, 1):
            output_directory = Path(directory, f"{seed_count}-seeds")
            replicate_run(run_directory, output_directory, options.runs, seed_count)
            command = GNN_RUN, "report", f"out={output_directory}", "pictures=false", *output_files
            seconds = statistics.median(time_command(*command, core_count=2) for _ in range(options.rounds))
            print(f"{options.runs:,} runs of {options.runs // seed_count:,} configurations: {seconds:.1f} s")
