"""The only module that uses Hydra's private API. Review it when the Hydra requirement changes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra import version as hydra_version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import GroupDefault
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from gnn_runner.config.groups import get_config_directory
from gnn_runner.config.recipes import load_recipe_index
from gnn_runner.errors import InputError
from gnn_runner.runs.identity import flatten_config

USER_PROVIDER = "command-line"


class UserConfig(NamedTuple):
    """A user's config file: its values by dotted key, and the groups that its defaults list names."""

    options: dict[str, Any]
    groups: list[str]


class MergedConfig(NamedTuple):
    """Merged config files, the selected option of each group, and the user's files by config path."""

    config: DictConfig
    choices: dict[str, str | None]
    user_configs: dict[str, UserConfig]


class RecipeIndexSource(FileConfigSource):
    """A config source that resolves `recipe/NAME/MODEL/DATASET` to the preset that the recipe index assigns.

    It follows the directories on the search path, so a file of that name takes precedence.
    """

    @staticmethod
    def scheme() -> str:
        return "recipe-index"

    def load_config(self, config_path: str) -> ConfigResult:
        return super().load_config(f"recipe/{load_recipe_index()[config_path.removesuffix('.yaml')].name}")

    def is_config(self, config_path: str) -> bool:
        return config_path.removesuffix(".yaml") in load_recipe_index()

    def is_group(self, config_path: str) -> bool:
        return not config_path or bool(self.list(config_path, ObjectType.CONFIG))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if results_filter == ObjectType.GROUP:
            return []
        paths = (path.rpartition("/") for path in load_recipe_index())
        return sorted(name for group, _, name in paths if group == config_path)


class HydraLoader(ConfigLoaderImpl):
    """Hydra's config loader, which searches `config_directory`, the built-in configs and the recipe index."""

    def __init__(self, config_directory: Path | None) -> None:
        hydra_version.setbase("1.3")
        setup_globals()
        SourcesRegistry.instance().register(RecipeIndexSource)
        search_path = create_config_search_path(f"file://{get_config_directory()}")
        if config_directory:
            search_path.prepend(USER_PROVIDER, f"file://{config_directory}", SearchPathQuery(provider="main"))
        index_path = f"{RecipeIndexSource.scheme()}://{get_config_directory()}"
        search_path.prepend("recipe-index", index_path, SearchPathQuery(provider="schema"))
        super().__init__(search_path)
        self._has_user_directory = config_directory is not None

    def has_group(self, name: str) -> bool:
        """Return whether `name` is a config group on the search path."""
        return self.repository.group_exists(name)

    def apply_override(self, override: Override, config: DictConfig) -> None:
        """Apply the value override `override` to `config` in place."""
        self._apply_overrides_to_config([override], config)

    def merge_config_files(self, config_name: str, group_overrides: Sequence[str]) -> MergedConfig:
        """Merge the files that `config_name` and `group_overrides` select.

        Unlike `load_configuration`, this omits the `hydra` section, which takes most of that method's time.
        """
        overrides, repository = self._parse_overrides_and_create_caching_repo(config_name, [*group_overrides])
        self.validate_sweep_overrides_legal(overrides, RunMode.RUN, from_shell=True)
        # A user's defaults list may name a `hydra/` group, which must resolve in order to be reported.
        defaults_list = create_defaults_list(
            repository, config_name, overrides, prepend_hydra=self._has_user_directory, skip_missing=False
        )
        defaults = [
            entry for entry in defaults_list.defaults if not str(entry.config_path).startswith("hydra/")
        ]
        user_configs = {}
        for entry in defaults:
            source = repository.load_config(str(entry.config_path))
            if source and source.provider.startswith((USER_PROVIDER, "hydra.searchpath")):
                content = cast(dict[str, Any], OmegaConf.to_container(source.config))
                user_configs[str(entry.config_path).removesuffix(".yaml")] = UserConfig(
                    flatten_config(content, f"{entry.package}." if entry.package else ""),
                    [
                        str(item.group).lstrip("/")
                        for item in source.defaults_list or ()
                        if isinstance(item, GroupDefault)
                    ],
                )
        config = self._compose_config_from_defaults_list(defaults, repository)
        config.pop("hydra", None)
        OmegaConf.set_struct(config, True)
        self._apply_overrides_to_config(defaults_list.config_overrides, config)
        return MergedConfig(config, dict(defaults_list.overrides.known_choices), user_configs)

    def launch_jobs(
        self, config: DictConfig, task: Callable[[DictConfig], None], combinations: Sequence[Sequence[str]]
    ) -> list[Exception]:
        """Call `task` once per combination with the launcher plugin of `config`, and return the errors.

        `task` must return None. An error of the launcher itself is returned too.
        """
        with translate_hydra_errors():
            context = HydraContext(self, Callbacks(config))
            launcher = Plugins.instance().instantiate_launcher(context, task, config)
        try:
            jobs = launcher.launch(combinations, initial_job_idx=0)
        except Exception as error:
            return [error]
        return [job._return_value for job in jobs if job._return_value]


def split_sweep(overrides: list[Override]) -> list[list[str]]:
    """Return the overrides of each combination in the Cartesian product of `overrides`."""
    with translate_hydra_errors():
        return [
            combination for batch in BasicSweeper.split_arguments(overrides, None) for combination in batch
        ]


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Convert Hydra, OmegaConf and YAML errors to an `InputError` without the search path listing."""
    try:
        yield
    except InputError:
        raise
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError, OSError) as error:
        messages = [
            str(cause).split("Config search path")[0].strip() for cause in (error, error.__cause__) if cause
        ]
        raise InputError("\n".join(filter(None, messages))) from error
