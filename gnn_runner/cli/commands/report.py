"""The `report` subcommand."""

from gnn_runner.api.report import ReportOptions, ReportRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.output import print_report
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count

OPTIONS_CLASS = ReportOptions


def main(arguments: Arguments) -> int:
    report = ReportRequest(arguments.overrides, {}).run()
    print_report(report)
    if errors := report.read_errors:
        raise InputError(f"The report omits {format_count(len(errors), 'corrupt run')}. {errors[0]}")
    return 0
