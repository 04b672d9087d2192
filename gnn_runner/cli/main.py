"""The entry point of `gnn-run`. torch is imported only after the command line has been validated."""

import atexit
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from gnn_runner.api.process_state import extend_import_path, route_log_messages
from gnn_runner.cli.arguments import SUBCOMMANDS, Arguments, parse_arguments
from gnn_runner.cli.completion import COMPLETE_FLAG, complete_line
from gnn_runner.cli.help import format_overview, format_subcommand_help
from gnn_runner.cli.startup import INTERRUPTED_MESSAGE, initialize_runtime
from gnn_runner.distributed.environment import get_rank_and_world_size, is_distributed
from gnn_runner.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line. Return 0, or 1 if a run failed, 2 for invalid input and 130 if interrupted."""
    exit_codes: list[int] = []
    if argv is None:
        # Handlers run in reverse order, so this one runs after those of the libraries.
        atexit.register(_exit_without_teardown, exit_codes)
    exit_codes.append(_run_command(sys.argv[1:] if argv is None else argv))
    return exit_codes[0]


def _run_command(argv: Sequence[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with route_log_messages(verbose=True):
            if len(argv) == 2 and argv[0] == COMPLETE_FLAG:
                print("".join(f"{word}\n" for word in complete_line(argv[1])), end="")
                return 0
            return _dispatch(parse_arguments(argv))
    except BrokenPipeError:
        # The reader of the output, such as head, has exited.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"gnn-run: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _dispatch(arguments: Arguments) -> int:
    only_prints = arguments.help or arguments.version or arguments.cfg or arguments.info
    if is_distributed() and not only_prints and SUBCOMMANDS[str(arguments.subcommand)].trains:
        return _run_distributed(arguments)
    return 0 if get_rank_and_world_size()[0] else _run_subcommand(arguments)


def _run_subcommand(arguments: Arguments) -> int:
    if arguments.subcommand is None:
        print(format_overview(arguments.config_dir))
    elif arguments.help:
        print(format_subcommand_help(arguments.subcommand, arguments.config_dir))
    elif arguments.version:
        from importlib.metadata import version

        print(f"gnn-run {version('gnn-run')}")
    else:
        return import_module(f"gnn_runner.cli.commands.{arguments.subcommand}").main(arguments)
    return 0


def _run_distributed(arguments: Arguments) -> int:
    """Run the subcommand on rank 0, and execute the runs that it broadcasts on the other ranks."""
    from gnn_runner.config.launcher import LAUNCHER_PREFIX

    if any(override.startswith(LAUNCHER_PREFIX) for override in arguments.overrides):
        raise InputError("torchrun and hydra/launcher both select where runs execute. Choose one.")
    with initialize_runtime():
        from gnn_runner.executors.torchrun import init_process_group, run_worker_rank, stop_worker_ranks

    init_process_group()
    if get_rank_and_world_size()[0]:
        with extend_import_path(arguments.config_dir):
            run_worker_rank()
        return 0
    try:
        return _run_subcommand(arguments)
    finally:
        stop_worker_ranks()


def _exit_without_teardown(exit_codes: list[int]) -> None:
    """Skip interpreter teardown, which takes a second with torch. All output files are already closed."""
    if exit_codes:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(*exit_codes)
