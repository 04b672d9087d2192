"""Time the start-up of `gnn-run` against an empty Hydra program, and against importing torch and PyG."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measurement import GAT_ON_CORA, GNN_RUN, add_rounds_argument, time_command

EMPTY_HYDRA_PROGRAM = """
import argparse, hydra
# Since Python 3.14, argparse validates help texts and rejects one of Hydra's.
argparse.ArgumentParser._check_help = lambda parser, action: None
hydra.main(version_base=None)(lambda config: None)()
"""
# Like gnn-run, this skips the interpreter's finalization.
IMPORT_PROGRAM = "import os, gnn_runner, torch, torch_geometric; os._exit(0)"
ONE_EPOCH = GNN_RUN, *GAT_ON_CORA, "trainer.max_epochs=1"


def time_in_new_directory(*command: str, **options: Any) -> float:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "empty.py").write_text(EMPTY_HYDRA_PROGRAM)
        return time_command(*command, working_directory=Path(directory), **options)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_rounds_argument(parser, default=5)


def run_benchmark(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as cache_directory:
        cold = time_in_new_directory(*ONE_EPOCH, GNN_RUN_CACHE=cache_directory)
        samples = [
            (
                time_in_new_directory(sys.executable, "empty.py"),
                time_in_new_directory(GNN_RUN, "--help"),
                time_in_new_directory(GNN_RUN, "trainer.lrr=1", expected_status=2),
                time_in_new_directory(sys.executable, "-c", IMPORT_PROGRAM),
                time_in_new_directory(*ONE_EPOCH, GNN_RUN_CACHE=cache_directory),
            )
            for _ in range(options.rounds)
        ]
    hydra, help_text, unknown_key, imports, warm = map(statistics.median, zip(*samples, strict=True))
    print(f"--help: {help_text:.2f} s, {help_text / hydra:.2f}× an empty Hydra program")
    print(f"An unknown key: {unknown_key:.2f} s, {unknown_key / hydra:.2f}× that program")
    print(f"One epoch on Cora: {warm:.2f} s, {warm / imports:.2f}× importing torch and PyG")
    print(f"With an empty cache: {cold - warm:.1f} s more")
