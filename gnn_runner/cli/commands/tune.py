"""The `tune` subcommand."""

import shlex

from gnn_runner.api.tune import SearchResult, TuneRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.experiment_command import get_config_source, run_request
from gnn_runner.cli.output import print_training_report

OPTIONS_CLASS = TuneRequest.options_class


def main(arguments: Arguments) -> int:
    request = TuneRequest(arguments.overrides, {}, get_config_source(arguments))
    return run_request(request, arguments, _print_search_result)


def _print_search_result(result: SearchResult) -> int:
    """Return the exit code."""
    if result.is_pending:
        print(
            "The trials are queued or running in SLURM. Repeat the command to collect them and submit more."
        )
        return 0
    if result.best_parameters is None:
        print("No trial is complete, so there is no best trial.")
        return 1
    exit_code = print_training_report(result.report) if result.report else 0
    print(
        f"To run the best trial: gnn-run --config-dir {shlex.quote(str(result.directory))} --config-name best"
    )
    return exit_code or int(result.has_failures)
