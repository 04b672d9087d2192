"""Parses the command line into a subcommand, flags and `key=value` overrides."""

import argparse
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from gnn_runner.config.groups import PRIMARY_CONFIG
from gnn_runner.errors import InputError, suggest_names

CONFIG_FLAGS = "--cfg", "--info", "--config-dir", "--config-name"
INFO_TOPICS = "all", "config", "defaults", "defaults-tree", "plugins", "searchpath"


@dataclass(frozen=True)
class Subcommand:
    """A subcommand, which the module of the same name in `cli/commands/` implements.

    Attributes:
        summary: Its line in `gnn-run --help`.
        overrides_help: What the `key=value` arguments mean that are not its options.
        flags: The flags that it accepts, besides `--help` and `--version`.
        trains: Whether all ranks take part under torchrun.
    """

    summary: str
    overrides_help: str
    flags: tuple[str, ...] = ()
    trains: bool = False


_CONFIG_HELP = "Any other key=value overrides the config. --cfg job lists the keys."
_FILTER_HELP = "Any other key=value selects the runs with that value, and key=a,b those with either."
_INPUT_HELP = "dataset.edges=FILE, dataset.nodes=FILE or dataset.path=FILE selects new data."
SUBCOMMANDS = {
    "train": Subcommand(
        "Train and evaluate. This is the default subcommand.",
        _CONFIG_HELP,
        ("--multirun", *CONFIG_FLAGS),
        True,
    ),
    "tune": Subcommand(
        "Search hyperparameters on the validation split, then test the best trial.",
        f"key=a,b,c and key=interval(a,b) add a key to the search space. {_CONFIG_HELP}",
        CONFIG_FLAGS,
        True,
    ),
    "reproduce": Subcommand(
        "Run a paper's table, and compare each cell with its published value.",
        _CONFIG_HELP,
        CONFIG_FLAGS,
        True,
    ),
    "report": Subcommand(
        "Compare the runs in an output directory, or describe one run.",
        _FILTER_HELP,
    ),
    "list": Subcommand("List runs with their status, score, date, size and path.", _FILTER_HELP),
    "clean": Subcommand("Remove failed, interrupted or selected runs, after confirmation.", _FILTER_HELP),
    "inspect": Subcommand(
        "Show a dataset's sizes, labels, splits and inferred schema, without training.",
        "dataset=NAME, dataset.KEY=VALUE and seed=N select the data. --cfg job lists the keys.",
        CONFIG_FLAGS,
    ),
    "compare": Subcommand(
        "Test whether the graph helps: an MLP, trees and graph networks on the same seeds and splits.",
        f"{_CONFIG_HELP} runs defaults to 5.",
        CONFIG_FLAGS,
        True,
    ),
    "predict": Subcommand("Score the training data or new files with a saved model.", _INPUT_HELP),
    "explain": Subcommand("Find the edges that most affect one prediction.", _INPUT_HELP),
    "completion": Subcommand("Print a shell completion script.", "Evaluate it in the shell's startup file."),
}
# The long name of each flag, with its short name and its arguments for `add_argument`.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "--multirun": ("-m", {"action": "store_true", "help": "run every combination of key=a,b,c"}),
    "--cfg": ("-c", {"choices": ["job"], "help": "print the resolved config and exit"}),
    "--info": (
        "-i",
        {
            "nargs": "?",
            "const": "all",
            "metavar": "TOPIC",
            "help": f"print where the config comes from, and exit: {', '.join(INFO_TOPICS)}",
        },
    ),
    "--config-dir": (
        "-cd",
        {"type": Path, "metavar": "DIR", "help": "a directory of custom configs and models"},
    ),
    "--config-name": (
        "-cn",
        {"default": PRIMARY_CONFIG, "metavar": "NAME", "help": "a complete config in that directory"},
    ),
}


@dataclass(frozen=True)
class Arguments:
    """The parsed command line. `subcommand` is None for `--help` without a subcommand."""

    subcommand: str | None
    command: str
    overrides: list[str]
    multirun: bool
    cfg: str | None
    info: str | None
    config_dir: Path | None
    config_name: str
    help: bool
    version: bool


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See gnn-run --help.")


def build_parser(
    subcommand: str = "[subcommand]", description: str | None = None, flags: Collection[str] = _FLAGS.keys()
) -> argparse.ArgumentParser:
    """Build a parser that accepts `flags`. `subcommand` and `description` appear in its help."""
    parser = _ArgumentParser(
        prog="gnn-run",
        usage=f"gnn-run {subcommand} [key=value ...] [flags]",
        description=description,
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("overrides", nargs="*", help=argparse.SUPPRESS)
    add_flag = parser.add_argument_group("flags").add_argument
    for flag in flags:
        add_flag(_FLAGS[flag][0], flag, **_FLAGS[flag][1])
    add_flag("--resolve", action="store_true", help=argparse.SUPPRESS)
    add_flag("--version", action="store_true", help="show the version")
    add_flag("-h", "--help", action="store_true", help="show this help")
    return parser


def parse_arguments(argv: Sequence[str]) -> Arguments:
    """Parse `argv`. Raise `InputError` for an unknown subcommand, or a flag that it does not accept."""
    parser = build_parser()
    parsed, unknown_flags = parser.parse_known_intermixed_args(argv)
    if unknown_flags:
        suggestion = suggest_names(unknown_flags[0], parser._option_string_actions)
        raise InputError(f"There is no option {unknown_flags[0]}. {suggestion}")
    # The topic is optional, so the argument after --info may be an override.
    if parsed.info and _is_override(parsed.info):
        parsed, _ = parser.parse_known_intermixed_args(
            ["--info=all" if word in ("--info", "-i") else word for word in argv]
        )
    if parsed.info not in (None, *INFO_TOPICS):
        raise InputError(f"--info has no topic {parsed.info!r}. {suggest_names(parsed.info, INFO_TOPICS)}")
    if parsed.info and parsed.cfg:
        raise InputError("--info and --cfg cannot be combined. --info config prints the config.")
    # --resolve is accepted for compatibility with Hydra. The printed config is always resolved.
    if vars(parsed).pop("resolve") and not parsed.cfg:
        raise InputError("--resolve requires --cfg job.")
    name = parsed.overrides.pop(0) if parsed.overrides and not _is_override(parsed.overrides[0]) else None
    if name is not None and name not in SUBCOMMANDS:
        raise InputError(
            f"There is no subcommand {name!r}. {suggest_names(name, SUBCOMMANDS)} "
            "Overrides are written key=value."
        )
    for flag in _FLAGS:
        field = flag.removeprefix("--").replace("-", "_")
        if (
            name
            and flag not in SUBCOMMANDS[name].flags
            and getattr(parsed, field) != parser.get_default(field)
        ):
            raise InputError(f"{name} does not take {flag}.")
    if parsed.config_dir:
        parsed.config_dir = parsed.config_dir.expanduser().absolute()
        if not parsed.config_dir.is_dir():
            raise InputError(f"--config-dir {parsed.config_dir} is not a directory.")
    return Arguments(
        name or (None if parsed.help else "train"), shlex.join(["gnn-run", *map(str, argv)]), **vars(parsed)
    )


def _is_override(argument: str) -> bool:
    return "=" in argument or argument.startswith("~")
