"""Shell completion. The scripts call `gnn-run --complete LINE`, which prints one candidate per line.

Hydra and pydantic are imported only to complete a key.
"""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from gnn_runner.cli.arguments import INFO_TOPICS, SUBCOMMANDS, Arguments, parse_arguments
from gnn_runner.config.groups import GROUPS, find_group_options
from gnn_runner.errors import InputError

COMPLETE_FLAG = "--complete"
SCRIPTS = {
    "bash": r"""_gnn_run() {
    local IFS=$'\n' line=${COMP_LINE:0:COMP_POINT}
    COMPREPLY=($("$1" --complete "$line" 2>/dev/null))
    # Readline replaces only the text after the last word break.
    [[ ${line##* } == *=* && $COMP_WORDBREAKS == *=* ]] && COMPREPLY=("${COMPREPLY[@]#*=}")
    [[ ${COMPREPLY[0]} == *[=.] ]] && compopt -o nospace 2>/dev/null
    return 0
}
complete -o default -F _gnn_run gnn-run
""",
    "zsh": r"""_gnn_run() {
    local -a candidates
    candidates=(${(f)"$(${words[1]} --complete "${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
    if (( $#candidates )); then
        compadd -S '' -- ${(M)candidates:#*[=.]}
        compadd -- ${candidates:#*[=.]}
    else
        compset -P '*='
        _files
    fi
}
compdef _gnn_run gnn-run
""",
}
_FLAG_VALUES = {"--cfg": ("job",), "-c": ("job",), "--info": INFO_TOPICS, "-i": INFO_TOPICS}
_PATH_FLAGS = ("--config-dir", "-cd", "--config-name", "-cn")
# The options of subcommands whose values are the files of a config group.
_OPTION_GROUPS = {"tune": "search", "reproduce": "table"}


def complete_line(line: str) -> list[str]:
    """Return the completions of the last word of `line`. With none, the shell completes a file name."""
    with suppress(ValueError, OSError):
        # The sentinel makes an empty last word a token.
        _, *words, last_word = shlex.split(f"{line}\0")
        prefix = last_word.removesuffix("\0")
        return sorted({word for word in _find_candidates(words, prefix) if word.startswith(prefix)})
    return []


def _find_candidates(words: Sequence[str], prefix: str) -> Iterable[str]:
    previous_word = words[-1] if words else ""
    if previous_word in (*_FLAG_VALUES, *_PATH_FLAGS):
        return _FLAG_VALUES.get(previous_word, ())
    arguments = parse_arguments(words)
    name = arguments.subcommand or "train"
    if prefix.startswith("-"):
        return [*SUBCOMMANDS[name].flags, "--help", "--version"]
    if "=" in prefix:
        # The values of a sweep are completed one at a time.
        head = prefix[: max(prefix.find("="), prefix.rfind(",")) + 1]
        return [head + value for value in _find_values(name, prefix.partition("=")[0], arguments.config_dir)]
    keys = [f"{key}=" for key in _get_option_fields(name)]
    if _composes_configs(name):
        keys += [f"{group}=" for group in GROUPS] + _find_config_keys(arguments, prefix)
    elif name in ("report", "list", "clean"):
        from gnn_runner.runs.reader import FILTER_KEYS

        keys += [f"{key}=" for key in FILTER_KEYS]
    return keys if name in words or arguments.overrides else [*keys, *SUBCOMMANDS]


def _composes_configs(subcommand: str) -> bool:
    return "--config-dir" in SUBCOMMANDS[subcommand].flags


def _get_option_fields(subcommand: str) -> dict[str, Any]:
    return import_module(f"gnn_runner.cli.commands.{subcommand}").OPTIONS_CLASS.model_fields


def _find_values(subcommand: str, key: str, config_directory: Path | None) -> Iterable[str]:
    if key in GROUPS or key == _OPTION_GROUPS.get(subcommand):
        return find_group_options(key, config_directory)
    from gnn_runner.config.schema import ReadoutConfig
    from gnn_runner.runs.reader import RunState
    from gnn_runner.training.settings import TrainerSettings

    if key == "dataset.task":
        return find_group_options("task")
    if key == "status":
        return get_args(RunState)
    section, _, field_name = key.rpartition(".")
    sections = {"trainer": TrainerSettings.model_fields, "readout": ReadoutConfig.model_fields}
    field = (sections.get(section, {}) if section else _get_option_fields(subcommand)).get(field_name)
    return _list_type_values(field.annotation) if field else ()


def _list_type_values(annotation: Any) -> list[str]:
    """Return the values of the literals and booleans in `annotation`."""
    if annotation is bool:
        return ["true", "false"]
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [value for argument in get_args(annotation) for value in _list_type_values(argument)]


def _find_config_keys(arguments: Arguments, prefix: str) -> list[str]:
    """Return `KEY=` and `SECTION.` for the config that `arguments` select, at the depth of `prefix`."""
    from gnn_runner.config.compose import Composer

    with suppress(InputError):
        composer = Composer(arguments.config_dir, arguments.config_name)
        # Of a sweep, the first value is used.
        keys = composer.list_keys(
            [
                override.partition(",")[0]
                for override in arguments.overrides
                if override.partition("=")[0] in (*GROUPS, "dataset.task")
            ]
        )
        depth = prefix.count(".") + 1
        paths = (key.split(".") for key in keys)
        return [".".join(path[:depth]) + ("." if len(path) > depth else "=") for path in paths]
    return []
