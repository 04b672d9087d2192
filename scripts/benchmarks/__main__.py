"""Benchmark gnn-run against baseline implementations. Run it on an idle Linux machine."""

import argparse
import importlib
import sys
from pathlib import Path

# Each is a module with `add_arguments(parser)` and `run_benchmark(options)`.
SUBCOMMANDS = {
    "epoch": "one epoch of each published recipe, and its peak memory",
    "models": "one epoch of each model on each kind of task",
    "chemprop": "D-MPNN against the chemprop package",
    "layers": "each layer inside a PyG model",
    "large": "time and memory on large generated graphs",
    "seeds": "many seeds on one core and on two",
    "sweeps": "the overhead of a sweep and of a search",
    "report": "a report on many runs",
    "inference": "predict and explain on tables",
    "startup": "the start-up time of the command",
    "tables": "loading CSV tables",
    "gpu": "GAT on a CUDA device",
}


def main() -> None:
    # `python scripts/benchmarks` puts the package's directory on the path. Imports need its parent instead.
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    parser = argparse.ArgumentParser(prog="python scripts/benchmarks", description=__doc__)
    subparsers = parser.add_subparsers(dest="subcommand", metavar="SUBCOMMAND", required=True)
    for name, summary in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, formatter_class=argparse.RawTextHelpFormatter)
        # Only the selected module is imported, because some import torch.
        if sys.argv[1:2] == [name]:
            module = importlib.import_module(f"benchmarks.{name}")
            subparser.description = module.__doc__
            module.add_arguments(subparser)
    options = parser.parse_args()
    module.run_benchmark(options)


if __name__ == "__main__":
    main()
