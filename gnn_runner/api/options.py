"""Options that belong to a subcommand and not to the config of its runs, such as `trials=50`."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from gnn_runner.config.schema import translate_validation_errors
from gnn_runner.data.tables.files import match_files
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.formatting import format_value
from gnn_runner.output_files import OutputFile
from gnn_runner.reports.formats import validate_report_path

TABLE_KEY_PATTERN = re.compile(r"\+*dataset\.(path|(edges|nodes)(\.[^.]+(\.path)?)?)")

# `["model=gat", "runs=5"]`, `"model=gat runs=5"` or `{"model": "gat", "runs": 5}`.
type Overrides = Sequence[str] | str | Mapping[str, Any]
type PathLike = str | os.PathLike[str]

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def _wrap_single_path(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | os.PathLike) else value


class BaseOptions(BaseModel):
    """The base class of a subcommand's options. `--help` shows each field's description and default."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    @classmethod
    def parse_overrides(cls, overrides: Overrides, keywords: Mapping[str, Any]) -> tuple[Self, list[str]]:
        """Return the options, and the overrides that do not set one.

        Option values bypass Hydra's grammar, so that any path is valid. `keywords` take precedence.
        """
        if unknown_key := next((key for key in keywords if key not in cls.model_fields), None):
            raise InputError(
                f"There is no keyword argument {unknown_key}. {suggest_names(unknown_key, cls.model_fields)} "
                "Config keys belong in `overrides`."
            )
        values: dict[str, list[str]] = {}
        other_overrides = []
        for override in normalize_overrides(overrides):
            key, _, value = override.partition("=")
            if key in cls.model_fields:
                values.setdefault(key, []).append(value)
            else:
                other_overrides.append(override)
        # A list option collects its repeats. For any other, the last value wins.
        fields = {
            key: texts if cls.model_fields[key].default == [] else texts[-1] for key, texts in values.items()
        }
        with translate_validation_errors():
            options = cls.model_validate({**fields, **keywords})
        options.validate_values(other_overrides)
        return options, other_overrides

    def validate_values(self, overrides: Sequence[str]) -> None:
        """Raise `InputError` if the options conflict with each other or with the other `overrides`."""


class Options(BaseOptions):
    """The options of a subcommand that writes files that the user names."""

    overwrite: bool = Field(False, description="replace an output file that gnn-run did not write")


class DocumentOptions(Options):
    """The options of a subcommand whose output is a report."""

    to: Annotated[list[UserPath], BeforeValidator(_wrap_single_path)] = Field(
        [], description="also write the report to this .md, .csv, .tex or .html file; repeatable"
    )

    @property
    def output_files(self) -> list[OutputFile]:
        return [OutputFile("to", path, self.overwrite) for path in self.to]

    @property
    def has_html_output(self) -> bool:
        return any(path.suffix.lower() == ".html" for path in self.to)

    def validate_values(self, overrides: Sequence[str]) -> None:
        if self.overwrite and not self.to:
            raise InputError("overwrite=true requires to=FILE.")
        for output_file in self.output_files:
            validate_report_path(output_file.path)
            output_file.validate(find_input_paths(overrides))


def normalize_overrides(overrides: Overrides) -> list[str]:
    """Return `overrides` as `key=value` strings. A single string is split as a shell would split it."""
    if isinstance(overrides, Mapping):
        return [
            f"{key}={'null' if value is None else format_value(value)}" for key, value in overrides.items()
        ]
    if not isinstance(overrides, Iterable):
        raise InputError(f"overrides must be a list, a string or a dictionary, not {overrides!r}.")
    try:
        items = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    except ValueError as error:
        raise InputError(f"Cannot split overrides={overrides!r}: {error}.") from None
    for item in items:
        if not (isinstance(item, str) and ("=" in item or item.startswith("~"))):
            raise InputError(f"{item!r} is not a key=value override.")
    return items


def find_input_paths(overrides: Sequence[str]) -> list[Path]:
    """Return the existing files that `overrides` name as tables."""
    pairs = (override.partition("=")[::2] for override in overrides)
    names = (value for key, value in pairs if TABLE_KEY_PATTERN.fullmatch(key))
    return [path for name in names for path in match_files(name.strip("'\"")).paths]
