"""The `completion` subcommand."""

from typing import Literal

from pydantic import Field

from gnn_runner.api.options import BaseOptions
from gnn_runner.cli.arguments import Arguments
from gnn_runner.cli.completion import SCRIPTS
from gnn_runner.errors import InputError


class CompletionOptions(BaseOptions):
    shell: Literal["bash", "zsh"] = Field("bash", description="the shell: bash or zsh")


OPTIONS_CLASS = CompletionOptions


def main(arguments: Arguments) -> int:
    options, overrides = CompletionOptions.parse_overrides(arguments.overrides, {})
    if overrides:
        raise InputError(f"completion takes only shell=NAME, not {overrides[0]}.")
    print(SCRIPTS[options.shell], end="")
    return 0
