"""Subprocess timing, and the options and output format that the benchmarks share."""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

GNN_RUN = str(Path(sys.executable).with_name("gnn-run"))
GAT_ON_CORA = "model=gat", "dataset=cora", "trainer.device=cpu"


def time_command(
    *command: str,
    core_count: int | None = None,
    expected_status: int = 0,
    working_directory: Path | None = None,
    **environment: str,
) -> float:
    """Return the wall time of `command` in seconds, with its CPU affinity limited to `core_count` cores."""
    set_affinity = None
    if core_count:
        set_affinity = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:core_count])
    start_time = time.perf_counter()
    result = subprocess.run(
        command,
        cwd=working_directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        preexec_fn=set_affinity,
    )
    seconds = time.perf_counter() - start_time
    if result.returncode != expected_status:
        raise SystemExit(
            f"{result.stdout}{result.stderr}"
            f"{' '.join(command)} exited with status {result.returncode}, not {expected_status}."
        )
    return seconds


def call_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call `function` in a new interpreter, which shares no imports or memory with this process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def get_peak_memory() -> int:
    """Return this process's peak resident set size in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def list_thread_counts() -> list[int]:
    """Return the candidates for a baseline's thread count: the powers of two, and the core count."""
    core_count = len(os.sched_getaffinity(0))
    return sorted({core_count, *(2**exponent for exponent in range(core_count.bit_length()))})


def read_results(output_directory: Path) -> list[dict[str, Any]]:
    """Read every `result.json` below `output_directory`."""
    return [json.loads(path.read_bytes()) for path in output_directory.rglob("result.json")]


def add_rounds_argument(parser: argparse.ArgumentParser, default: int = 3) -> None:
    parser.add_argument("--rounds", type=int, default=default, help="repetitions; the median is shown")


def print_row(cells: Iterable[str]) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print_row(titles)
    print(f"|{'---|' * len(titles)}")
