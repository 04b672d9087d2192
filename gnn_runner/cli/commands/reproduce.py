"""The `reproduce` subcommand."""

from gnn_runner.api.reproduce import ReproduceRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.experiment_command import get_config_source, run_request
from gnn_runner.cli.output import print_training_report

OPTIONS_CLASS = ReproduceRequest.options_class


def main(arguments: Arguments) -> int:
    request = ReproduceRequest(arguments.overrides, {}, get_config_source(arguments))
    return run_request(request, arguments, print_training_report)
