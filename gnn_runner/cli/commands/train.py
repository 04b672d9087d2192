"""The `train` subcommand."""

from gnn_runner.api.train import TrainRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.experiment_command import get_config_source, run_request
from gnn_runner.cli.output import print_training_report

OPTIONS_CLASS = TrainRequest.options_class


def main(arguments: Arguments) -> int:
    request = TrainRequest(arguments.overrides, {}, get_config_source(arguments), arguments.multirun)
    return run_request(request, arguments, print_training_report)
