"""The `compare` subcommand."""

from gnn_runner.api.compare import CompareRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.experiment_command import get_config_source, run_request
from gnn_runner.cli.output import print_training_report

OPTIONS_CLASS = CompareRequest.options_class


def main(arguments: Arguments) -> int:
    request = CompareRequest(arguments.overrides, {}, get_config_source(arguments))
    return run_request(request, arguments, print_training_report)
