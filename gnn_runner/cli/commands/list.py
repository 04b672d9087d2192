"""The `list` subcommand."""

from gnn_runner.api.listing import ListOptions, ListRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.output import print_report

OPTIONS_CLASS = ListOptions


def main(arguments: Arguments) -> int:
    print_report(ListRequest(arguments.overrides, {}).run())
    return 0
