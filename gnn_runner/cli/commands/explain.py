"""The `explain` subcommand."""

from gnn_runner.api.explain import ExplainOptions, ExplainRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.output import print_report
from gnn_runner.cli.startup import initialize_runtime

OPTIONS_CLASS = ExplainOptions


def main(arguments: Arguments) -> int:
    request = ExplainRequest(arguments.overrides, {}, writes_default_file=True)
    print_report(request.run(initialize_runtime()))
    return 0
