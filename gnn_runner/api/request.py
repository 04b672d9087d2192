"""The base class of the requests that compose experiment configs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

from gnn_runner.api.options import DocumentOptions, Overrides, PathLike
from gnn_runner.api.process_state import extend_import_path
from gnn_runner.config.compose import Composer, format_configs
from gnn_runner.config.groups import PRIMARY_CONFIG
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.errors import InputError
from gnn_runner.runs.provenance import read_provenance


@dataclass(frozen=True)
class ConfigSource:
    """What configs are composed from, besides the overrides.

    `command` is the command line that the runs record. See `run_experiment` for the other fields.
    """

    config_directory: PathLike | None = None
    config_name: str = PRIMARY_CONFIG
    dataset: Any = None
    model: Any = None
    command: str | None = None

    def resolve_directory(self) -> Path | None:
        """Return `config_directory` as an absolute path. Raise `InputError` if it does not exist."""
        directory = Path(self.config_directory).expanduser().absolute() if self.config_directory else None
        if directory and not directory.is_dir():
            raise InputError(f"config_directory={directory} is not a directory.")
        return directory

    def get_base_overrides(self, overrides: Sequence[str]) -> list[str]:
        """Return the overrides that select the configs which the in-memory components replace."""
        groups = [group for group in ("dataset", "model") if getattr(self, group) is not None]
        for group in groups:
            if isinstance(name := getattr(self, group), str | Path):
                raise InputError(
                    f"The argument `{group}` takes an object. Put {group}={name} in `overrides`."
                )
        for override in overrides:
            if (group := override.partition("=")[0]) in groups:
                raise InputError(
                    f"The override {override} conflicts with the argument `{group}`. Pass only one."
                )
        return [f"{group}=pyg" for group in groups]


class ExperimentRequest[OptionsT: DocumentOptions, ResultT](ABC):
    """A validated call of a subcommand that composes configs.

    Args:
        overrides: Config overrides, and options in `key=value` form.
        keywords: Options as Python values.
        source: The config directory and the in-memory components.

    Attributes:
        configs: The composed experiments.
    """

    options_class: type[OptionsT]

    def __init__(self, overrides: Overrides, keywords: Mapping[str, Any], source: ConfigSource) -> None:
        self.source, self.config_directory = source, source.resolve_directory()
        self.options, overrides = self.options_class.parse_overrides(overrides, keywords)
        self.composer = Composer(
            self.config_directory,
            source.config_name,
            self.options_class.model_fields,
            read_provenance(source.command),
        )
        self._config_overrides = overrides
        self.configs = self._compose_configs([*source.get_base_overrides(overrides), *overrides])

    @property
    def uses_workers(self) -> bool:
        """Whether `run` is expected to start local worker processes."""
        return self.configs[0].executor.kind == "local" and sum(config.runs for config in self.configs) > 1

    def format_configs(self) -> str:
        """Return the resolved configs as YAML."""
        return format_configs(self.configs)

    @final
    def run(self, verbose: bool, import_context: AbstractContextManager[None] | None = None) -> ResultT:
        """Execute the request. Progress is printed if `verbose`. torch is imported in `import_context`."""
        for output_directory in {config.out for config in self.configs}:
            _validate_output_directory(output_directory)
        with extend_import_path(self.config_directory):
            return self._execute(verbose, import_context or nullcontext())

    def _get_keys(self, overrides: Sequence[str]) -> list[str]:
        return [self.composer.parse_override(override).key_or_group for override in overrides]

    def _apply_components(self, config: ExperimentConfig) -> ExperimentConfig:
        """Return `config` with the in-memory dataset and model, if there are any."""
        if self.source.dataset is None and self.source.model is None:
            return config
        from gnn_runner.experiments.in_memory import apply_in_memory_components

        keys = self._get_keys(self._config_overrides)
        return apply_in_memory_components(config, self.source.dataset, self.source.model, keys)

    @abstractmethod
    def _compose_configs(self, overrides: list[str]) -> list[ExperimentConfig]:
        """Return the validated configs, without importing torch."""

    @abstractmethod
    def _execute(self, verbose: bool, import_context: AbstractContextManager[None]) -> ResultT: ...


def _validate_output_directory(output_directory: str) -> None:
    path = Path(output_directory).expanduser()
    if file := next((candidate for candidate in (path, *path.parents) if candidate.is_file()), None):
        raise InputError(f"out={output_directory} cannot be the output directory, because {file} is a file.")
