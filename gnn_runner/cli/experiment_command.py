"""The steps that the subcommands which compose configs share."""

from collections.abc import Callable
from typing import Any

from gnn_runner.api.request import ConfigSource, ExperimentRequest
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.startup import initialize_runtime
from gnn_runner.config.info import format_info


def get_config_source(arguments: Arguments) -> ConfigSource:
    """Return the config source that `--config-dir` and `--config-name` select."""
    return ConfigSource(arguments.config_dir, arguments.config_name, command=arguments.command)


def run_request[ResultT](
    request: ExperimentRequest[Any, ResultT],
    arguments: Arguments,
    print_result: Callable[[ResultT], int | None],
) -> int:
    """Print for `--cfg` or `--info`, or else run `request`. `print_result` may return an exit code."""
    if arguments.cfg:
        print(request.format_configs(), end="")
        return 0
    if arguments.info:
        print(format_info(arguments.info, request.composer, request.configs), end="")
        return 0
    return print_result(request.run(True, initialize_runtime(request.uses_workers))) or 0
