"""Time an epoch (training and validation) of each case against its baselines, and measure peak memory.

    python scripts/benchmarks epoch gat_cora egnn_c_tox21 --skip-baselines compile
    python scripts/benchmarks epoch gat_generated --nodes 1000000 --edges 10000000

Each program has its own process. They start together, and then run one at a time, in alternating rounds.
A row has the median over the rounds of the mean epoch time.

gnn-run has its default thread count and the process settings of the command, and writes its logs. A baseline
has its best thread count, which is measured once, or all cores in a large case. It has the same allocator
thresholds and frozen imports as gnn-run, which a plain script lacks, and OpenMP's default busy-waiting.

Peak memory includes the libraries, and the compilation of any kernel that is not in the cache: run a case
with --skip-baselines first. On CUDA it is that of the tensors on the GPU.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple

from benchmarks.cases import CASES, Case
from benchmarks.measurement import add_rounds_argument, list_thread_counts, print_header, print_row
from benchmarks.programs import Measurement, Program, start_program, train_baseline, train_gnn_run

DEFAULT_BACKEND, TRITON_BACKEND = "gnn-run", "gnn-run, Triton"


class EpochOptions(NamedTuple):
    """Hold the options of a comparison.

    Attributes:
        overrides: Extend those of the case.
        round_seconds: The minimum duration of a round, which has at least one epoch.
        skipped_baselines: A baseline is skipped if its title contains one of these substrings.
    """

    device: str = "cpu"
    with_triton: bool = False
    overrides: tuple[str, ...] = ()
    round_count: int = 3
    round_seconds: float = 1.0
    skipped_baselines: tuple[str, ...] = ()


def select_thread_count(program: Program, case: Case, options: EpochOptions) -> int:
    """Return the thread count at which the baseline `program` is fastest."""
    thread_counts = list_thread_counts() if options.device == "cpu" else [1]
    if case.is_large or len(thread_counts) == 1:
        return thread_counts[-1]

    def time_epoch(thread_count: int) -> float:
        # Untimed, because `torch.compile` compiles again for each thread count.
        program.run_round(0, thread_count)
        return program.run_round(options.round_seconds / 2).seconds

    return min(thread_counts, key=time_epoch)


def measure_programs(case: Case, titles: Iterable[str], options: EpochOptions) -> dict[str, Measurement]:
    """Return the median time and the peak memory of each backend or baseline in `titles`."""
    with ExitStack() as stack:
        programs = []
        for title in titles:
            output_directory = stack.enter_context(tempfile.TemporaryDirectory())
            overrides = [*case.overrides.split(), f"trainer.device={options.device}", *options.overrides]
            overrides += [f"out={output_directory}", *["trainer.kernels=triton"] * (title == TRITON_BACKEND)]
            if baseline := case.baselines.get(title):
                context = start_program(
                    title, train_baseline, options.device, overrides, baseline, not case.is_large
                )
            else:
                context = start_program(title, train_gnn_run, options.device, overrides)
            programs.append(stack.enter_context(context))
        for program in programs:
            program.receive_measurement()
        thread_counts = {
            program: select_thread_count(program, case, options) if program.title in case.baselines else None
            for program in programs
        }
        rounds = [
            [program.run_round(options.round_seconds, count) for program, count in thread_counts.items()]
            for _ in range(options.round_count)
        ]
    return {
        program.title: samples[-1]._replace(seconds=statistics.median(sample.seconds for sample in samples))
        for program, *samples in zip(programs, *rounds, strict=True)
    }


def measure_baseline(case_name: str, title: str, options: EpochOptions) -> float:
    """Return the epoch time of one baseline in seconds."""
    return measure_programs(CASES[case_name], [title], options)[title].seconds


def compare_programs(case_name: str, options: EpochOptions) -> None:
    """Print one table row per program."""
    case, titles = CASES[case_name], [DEFAULT_BACKEND, *[TRITON_BACKEND] * options.with_triton]
    titles += [
        title for title in case.baselines if not any(text in title for text in options.skipped_baselines)
    ]
    measurements = measure_programs(case, titles, options)
    for title, (seconds, peak_bytes, thread_count) in measurements.items():
        ratio = seconds / measurements[DEFAULT_BACKEND].seconds
        cells = str(thread_count), f"{seconds * 1e3:,.1f}", f"{ratio:.2f}×", f"{peak_bytes / 1e9:.2f}"
        print_row([case_name, title, *cells])


def print_epoch_header() -> None:
    print_header("Case", "Program", "Threads", "ms per epoch", "Time / gnn-run's", "Peak GB")


def format_size_overrides(node_count: int | None, edge_count: int | None) -> tuple[str, ...]:
    sizes = {"num_nodes": node_count, "num_edges": edge_count}
    return tuple(f"dataset.{name}={size}" for name, size in sizes.items() if size is not None)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cases", nargs="*", metavar="CASE", help="\n".join(CASES))
    add_rounds_argument(parser)
    parser.add_argument("--round-seconds", type=float, default=1.0, help="minimum duration of a round")
    parser.add_argument(
        "--skip-baselines", nargs="*", metavar="TEXT", help="those whose title contains TEXT; default: all"
    )
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--nodes", type=int, help="node count of the generated graph")
    parser.add_argument("--edges", type=int, help="edge count of the generated graph")


def run_benchmark(options: argparse.Namespace) -> None:
    is_cuda = options.device != "cpu"
    supported_names = [name for name, case in CASES.items() if case.supports_cuda or not is_cuda]
    if unknown_names := sorted(set(options.cases) - set(supported_names)):
        raise SystemExit(f"Unknown case for --device {options.device}: {', '.join(unknown_names)}.")
    if options.rounds < 1:
        raise SystemExit(f"--rounds must be positive, not {options.rounds}.")
    # Every title contains the empty string.
    skipped_baselines = () if options.skip_baselines is None else tuple(options.skip_baselines or [""])
    print_epoch_header()
    for name in options.cases or supported_names:
        overrides = format_size_overrides(options.nodes, options.edges) if name == "gat_generated" else ()
        compare_programs(
            name,
            EpochOptions(
                options.device, is_cuda, overrides, options.rounds, options.round_seconds, skipped_baselines
            ),
        )
