"""Time the loading of generated CSV tables, from the files to a dataset that is ready for training.

Every measurement runs in a new process. Its imports count towards the memory, but not the time.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.measurement import (
    add_rounds_argument,
    call_in_subprocess,
    get_peak_memory,
    print_header,
    print_row,
)

EDGES_PER_NODE = 10
CASES: dict[str, dict[str, Any]] = {
    "Node labels, random split": {"label": "flagged", "exclude": "disputed"},
    "Edge labels, random split": {"edge_label": "disputed", "exclude": "flagged"},
    "Edge labels, split by time": {"edge_label": "disputed", "exclude": "flagged", "time": "time"},
}


def generate_tables(directory: Path, row_count: int) -> None:
    """Write accounts and payments, with text ids, heavy-tailed degrees and amounts, a category and a date."""
    node_count, connection = row_count // EDGES_PER_NODE, duckdb.connect()
    connection.execute("SET enable_progress_bar = false; SELECT setseed(0)").fetchall()
    connection.sql(
        f"""SELECT 'A' || range AS id, floor(18 + 60 * random()) AS age, 'region ' || range % 8 AS region,
        random() < 0.02 AS flagged FROM range({node_count})"""
    ).write_csv(str(directory / "nodes.csv"))
    account = f"'A' || floor({node_count} * pow(random(), 3))::INTEGER"
    connection.sql(
        f"""SELECT {account} AS source, {account} AS target, round(exp(10 * random()) - 3, 2) AS amount,
        ['card', 'wire', 'cash', 'cheque'][1 + floor(4 * random())::INTEGER] AS kind,
        make_timestamp((1.7e9 + 3e7 * random())::BIGINT * 1000000) AS time,
        random() < 0.01 AS disputed FROM range({row_count})"""
    ).write_csv(str(directory / "edges.csv"))


def measure_loading(directory: Path, arguments: dict[str, Any]) -> tuple[float, int]:
    """Return the loading time in seconds, and the peak memory in bytes."""
    from gnn_runner.data.tables.load import load_table

    start_time = time.perf_counter()
    load_table(nodes=str(directory / "nodes.csv"), edges=str(directory / "edges.csv"), **arguments)
    return time.perf_counter() - start_time, get_peak_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000], help="edge row counts")
    add_rounds_argument(parser)


def run_benchmark(options: argparse.Namespace) -> None:
    print_header("Case", "Edge rows", "Seconds", "Peak GB")
    for row_count in options.rows:
        with tempfile.TemporaryDirectory() as directory:
            call_in_subprocess(generate_tables, Path(directory), row_count)
            for case, arguments in CASES.items():
                samples = [
                    call_in_subprocess(measure_loading, Path(directory), arguments)
                    for _ in range(options.rounds)
                ]
                times, peaks = zip(*samples, strict=True)
                print_row(
                    [case, f"{row_count:,}", f"{statistics.median(times):.1f}", f"{max(peaks) / 1e9:.2f}"]
                )
