"""The `clean` subcommand."""

import sys

from gnn_runner.api.clean import CleanOptions, CleanRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count

OPTIONS_CLASS = CleanOptions


def main(arguments: Arguments) -> int:
    request = CleanRequest(arguments.overrides, {})
    selection = request.select_runs()
    print(selection.text, end="", flush=True)
    if not selection.selected:
        return 0
    if not request.options.yes and not _confirm_removal(len(selection.selected)):
        print("Nothing was removed.")
        return 0
    removed_count = len(request.remove_runs(selection).removed)
    print(f"Removed {format_count(removed_count, 'run')}.")
    if skipped_count := len(selection.selected) - removed_count:
        print(f"Kept: {format_count(skipped_count, 'run')} that another command has queued or started since.")
    return 0


def _confirm_removal(run_count: int) -> bool:
    # With redirected output, the user would confirm a list that they cannot see.
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError("Nothing was removed, because there is no terminal to confirm on. Add yes=true.")
    try:
        return input(f"Remove {format_count(run_count, 'run')}? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
