"""The `inspect` subcommand."""

from gnn_runner.api.inspect import InspectRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.experiment_command import get_config_source, run_request
from gnn_runner.cli.output import print_report

OPTIONS_CLASS = InspectRequest.options_class


def main(arguments: Arguments) -> int:
    request = InspectRequest(arguments.overrides, {}, get_config_source(arguments))
    return run_request(request, arguments, print_report)
