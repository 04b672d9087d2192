"""Composition of `key=value` overrides and config files into validated `ExperimentConfig` objects."""

import copy
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict

from gnn_runner.config.groups import GROUPS, PRIMARY_CONFIG, find_group_options
from gnn_runner.config.hydra_adapter import HydraLoader, UserConfig, split_sweep, translate_hydra_errors
from gnn_runner.config.overrides import (
    LITERAL_KEYS,
    OPEN_KEYS,
    TEMPLATE_KEYS,
    expand_table_path,
    parse_override,
    strip_override_prefix,
)
from gnn_runner.config.progress import track_progress
from gnn_runner.config.recipes import RecipeInfo, find_recipe, validate_tuned_recipe
from gnn_runner.config.schema import MAX_RUNS, ExperimentConfig, validate_config
from gnn_runner.config.unused_keys import RULES_KEY, validate_overrides
from gnn_runner.config.user_configs import (
    find_single_layer_keys,
    validate_config_directory,
    validate_config_name,
    validate_no_hydra_keys,
)
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.identity import ANNOTATION_KEYS, EXECUTION_KEYS, flatten_config
from gnn_runner.runs.initial_weights import read_weights_digest
from gnn_runner.runs.provenance import Provenance

MAX_COMBINATIONS = 10_000
# Entries of the defaults list in `gnn_run.yaml`.
TASK_CHOICE, RECIPE_CHOICE = "task@_global_", "recipe@_global_"


class _BaseComposition(NamedTuple):
    """The merged config files before value overrides, with the selected option of each group."""

    config: DictConfig
    choices: dict[str, str | None]
    recipe_info: RecipeInfo | None
    user_configs: dict[str, UserConfig]


class Composer:
    """Composes experiment configs. Its methods raise `InputError` for an invalid override or file.

    Args:
        config_directory: The directory of the user's config files (`--config-dir`).
        config_name: The primary config (`--config-name`).
        extra_keys: Keys that the caller handles itself, which are suggested for a misspelled key.
        provenance: The command line and the git commit, which each composed config records.

    Attributes:
        used_selections: The results of `select_config_files` for the composed experiments, as an ordered set.
    """

    def __init__(
        self,
        config_directory: Path | None = None,
        config_name: str = PRIMARY_CONFIG,
        extra_keys: Iterable[str] = (),
        provenance: Provenance | None = None,
    ) -> None:
        self.config_directory, self.config_name = config_directory, config_name
        self._extra_keys, self._provenance = list(extra_keys), provenance
        with translate_hydra_errors():
            self.loader = HydraLoader(config_directory)
            if config_directory:
                validate_config_directory(config_directory)
        validate_config_name(config_name, config_directory)
        self._parser = OverridesParser.create(self.loader)
        self._task_paths = find_group_options("task")
        self._override_cache: dict[str, Override] = {}
        # Merging the files takes much longer than applying a value override.
        self._composition_cache: dict[tuple[str, ...], _BaseComposition] = {}
        self.used_selections: dict[tuple[str, ...], None] = {}
        self._single_layer_keys: set[str] = set()
        # Shared by all compositions, so that `${now:...}` has one value in a sweep.
        self._resolver_cache: dict[str, Any] = defaultdict(dict)

    def parse_override(self, text: str) -> Override:
        """Parse one `key=value` override, which may be a sweep."""
        if text not in self._override_cache:
            self._override_cache[text] = parse_override(text, self._parser)
        return self._override_cache[text]

    def expand_sweep(self, overrides: Sequence[str], sweep_hint: str | None = None) -> list[list[str]]:
        """Return the single-valued overrides of each combination of `overrides`.

        If `sweep_hint` is given, an override with several values is an error whose message ends with it.
        """
        parsed_overrides, combination_count = list(map(self.parse_override, overrides)), 1
        for override in filter(Override.is_sweep_override, parsed_overrides):
            text = strip_override_prefix(str(override.input_line))
            if override.key_or_group == "name":
                raise InputError(
                    f"{text} gives several values. Interpolate a swept key, as in 'name=lr-${{trainer.lr}}', "
                    "or quote a name that contains a comma: \"name='a,b'\"."
                )
            if sweep_hint:
                raise InputError(f"{text} gives several values. {sweep_hint}")
            if override.key_or_group.startswith((*EXECUTION_KEYS, *ANNOTATION_KEYS)):
                raise InputError(f"{text} sweeps a key that is not part of a run's identity. Give one value.")
            if override.is_interval_sweep():
                raise InputError(f"{text} is for gnn-run tune. A sweep needs a,b,c or a range.")
            combination_count *= _count_sweep_values(override)
        if combination_count > MAX_COMBINATIONS:
            raise InputError(f"The sweep has more than {MAX_COMBINATIONS:,} combinations. Use gnn-run tune.")
        if not combination_count:
            raise InputError("The sweep is empty: one of its ranges has no values.")
        return split_sweep(parsed_overrides)

    def compose_experiments(self, combinations: Sequence[Sequence[str]]) -> list[ExperimentConfig]:
        """Compose each of `combinations`, and check that each overridden key has an effect in one."""
        experiments = list(map(self.compose_experiment, track_progress(combinations, "Composing")))
        keys = {self.parse_override(text).key_or_group for overrides in combinations for text in overrides}
        validate_overrides(keys | self._single_layer_keys, experiments)
        if (run_count := sum(experiment.runs for experiment in experiments)) > MAX_RUNS:
            raise InputError(
                f"A command cannot have more than {MAX_RUNS:,} runs. This one has {run_count:,}."
            )
        return experiments

    def compose_experiment(self, overrides: Sequence[str]) -> ExperimentConfig:
        """Compose, resolve and validate the config for the single-valued `overrides`."""
        parsed_overrides = list(map(self.parse_override, overrides))
        with translate_hydra_errors():
            selections = self.select_config_files(overrides)
            base, self.used_selections[selections] = self._compose_base(selections), None
            config = copy.deepcopy(base.config)
            for override in filterfalse(self._is_group_override, parsed_overrides):
                expand_table_path(override.key_or_group, config)
                try:
                    self.loader.apply_override(override, config)
                except HydraException as error:
                    if str(error).startswith("Could not override"):
                        self._raise_unknown_key(override.key_or_group, base)
                    raise
            resolved = self._resolve_config(config, base.choices)
        choices = base.choices
        for group in (
            choices.keys() - {"dataset", "model", "trainer", "executor", "logger"}
        ) & resolved.keys():
            raise InputError(f"{group}/{choices[group]}.yaml needs `# @package _global_` as its first line.")
        validate_tuned_recipe(choices, base.recipe_info, self.config_directory)
        return _resolve_initial_weights(validate_config(resolved, base.recipe_info, self._provenance))

    def select_config_files(self, overrides: Sequence[str]) -> tuple[str, ...]:
        """Return the group overrides among `overrides`, followed by those that `dataset.task` implies.

        A task that has a file in `task/` adds that file, and uses the recipe `RECIPE/MODEL/TASK`.
        """
        parsed_overrides = list(map(self.parse_override, overrides))
        selections = tuple(str(item.input_line) for item in filter(self._is_group_override, parsed_overrides))
        base = self._compose_base(selections)
        default_task = OmegaConf.select(base.config, "dataset.task", throw_on_resolution_failure=False)
        tasks = [item.value() for item in parsed_overrides if item.key_or_group == "dataset.task"]
        task = str(tasks[-1] if tasks else default_task)
        if TASK_CHOICE not in base.choices or task not in self._task_paths:
            return selections
        selections += (f"{TASK_CHOICE}={task}",)
        # A user's recipe for a dataset that declares this task is already specific to it.
        has_own_recipe = (
            task == default_task and f"recipe/{base.choices.get(RECIPE_CHOICE)}" in base.user_configs
        )
        if base.choices.get(RECIPE_CHOICE) and not has_own_recipe:
            selections += (f"{RECIPE_CHOICE}='{base.choices['recipe']}/{base.choices['model']}/{task}'",)
        return selections

    def list_keys(self, overrides: Sequence[str]) -> list[str]:
        """Return the dotted keys that can be overridden with the config files that `overrides` select."""
        with translate_hydra_errors():
            return _list_keys(self._compose_base(self.select_config_files(overrides)).config)

    def _restore_user_values(
        self, config: DictConfig, task: str, user_configs: dict[str, UserConfig]
    ) -> None:
        """Give the values in the user's files precedence over those in the file of `task`."""
        task_keys = _flatten_unresolved(cast(DictConfig, OmegaConf.load(self._task_paths[task]))).keys()
        for options, _ in user_configs.values():
            for key in (task_keys & options.keys()) - {"dataset.task"}:
                OmegaConf.update(config, key, options[key], merge=False)

    def _resolve_config(self, config: DictConfig, choices: dict[str, str | None]) -> dict[str, Any]:
        """Add `dataset.name` and `model.name` to `config`, and return it with its interpolations resolved."""
        for group in ("dataset", "model"):
            if group in choices and OmegaConf.is_dict(section := config.get(group)) and "name" not in section:
                with open_dict(section):
                    section.name = choices[group]
        _validate_interpolations(config)
        OmegaConf.set_cache(config, self._resolver_cache)
        resolved = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        self._resolver_cache = OmegaConf.get_cache(config)
        return cast(dict[str, Any], resolved)

    def _is_group_override(self, override: Override) -> bool:
        is_group = override.key_or_group in GROUPS or self.loader.has_group(override.key_or_group)
        return is_group and not isinstance(override.value(), dict)

    def _compose_base(self, group_overrides: tuple[str, ...]) -> _BaseComposition:
        if group_overrides in self._composition_cache:
            return self._composition_cache[group_overrides]
        for group, _, name in (text.partition("=") for text in group_overrides):
            if group in GROUPS and name not in (options := find_group_options(group, self.config_directory)):
                raise InputError(f"There is no {group} {name!r}. {suggest_names(name, options)}")
        try:
            config, choices, user_configs = self.loader.merge_config_files(self.config_name, group_overrides)
        except HydraException as error:
            if not str(error).startswith("Could not override"):
                raise
            if (key := str(error).split("'")[1]) not in GROUPS:
                self._raise_unknown_key(key, self._compose_base(()))
            raise InputError(
                f"{key}= cannot be combined with --config-name {self.config_name}, a complete config."
            ) from None
        validate_no_hydra_keys(user_configs)
        if task := choices.get(TASK_CHOICE):
            self._restore_user_values(config, task, user_configs)
        self._single_layer_keys |= find_single_layer_keys(user_configs)
        if OmegaConf.is_dict(config.get("model")):
            with open_dict(config.model):
                config.model.pop(RULES_KEY, None)
        base = _BaseComposition(config, choices, find_recipe(choices, user_configs), user_configs)
        self._composition_cache[group_overrides] = base
        return base

    def _raise_unknown_key(self, key: str, base: _BaseComposition) -> NoReturn:
        if key in ("trainer.batch_size", "trainer.fanout"):
            raise InputError(f"{key} is an option of the sampled trainer. Add trainer=sampled.")
        valid_keys = list(dict.fromkeys([*_list_keys(base.config), *GROUPS, *self._extra_keys]))
        # The most frequent error is a valid name in the wrong section, as in `lr=0.01`.
        matches = [name for name in valid_keys if name.split(".")[-1] == key.split(".")[-1]]
        section_keys = [name for name in valid_keys if name.startswith(key.rpartition(".")[0] + ".")]
        hint = (
            f"Did you mean {' or '.join(matches)}?"
            if matches
            else suggest_names(key, section_keys or valid_keys)
        )
        group = key.partition(".")[0]
        selection = f" with {group}={base.choices[group]}" if base.choices.get(group) else ""
        raise InputError(f"There is no option {key}{selection}. {hint}")


def format_configs(experiments: Iterable[ExperimentConfig]) -> str:
    """Return the resolved configs of `experiments` as YAML documents, ending with a newline."""
    return "---\n".join(OmegaConf.to_yaml(experiment.model_dump()) for experiment in experiments)


def _resolve_initial_weights(experiment: ExperimentConfig) -> ExperimentConfig:
    """Make `trainer.init_from` absolute, and set `trainer.init_digest` from its current weights."""
    trainer = experiment.trainer
    update: dict[str, str | None] = {"init_digest": None}
    if trainer.init_from:
        source = RunDirectory(Path(trainer.init_from).expanduser().absolute())
        update = {"init_from": str(source.path), "init_digest": read_weights_digest(source)}
    return experiment.model_copy(update={"trainer": trainer.model_copy(update=update)})


def _count_sweep_values(override: Override) -> int:
    """Return the number of values of `override`, or `MAX_COMBINATIONS + 1` if there are more."""
    try:
        return sum(1 for _ in islice(override.sweep_iterator(), MAX_COMBINATIONS + 1))
    except (HydraException, ValueError):
        raise InputError(f"{override.input_line} is not a valid range.") from None


def _list_keys(config: DictConfig) -> list[str]:
    return [key for key in [*_flatten_unresolved(config), *OPEN_KEYS] if "_target_" not in key]


def _flatten_unresolved(config: DictConfig) -> dict[str, Any]:
    return flatten_config(cast(dict[str, Any], OmegaConf.to_container(config)))


def _validate_interpolations(config: DictConfig) -> None:
    """Reject a config section inside text, and `${seed}` unless `runs=1`, since it has the first seed."""
    for key, value in _flatten_unresolved(config).items():
        references = re.findall(r"(?<!\\)\$\{(\w+)}", str(value))
        if key in TEMPLATE_KEYS and (section := next((name for name in references if name in GROUPS), None)):
            raise InputError(
                f"{key}={value} interpolates all of {section}. Use one key, such as ${{model.name}}."
            )
        if key not in LITERAL_KEYS and "seed" in references and config.get("runs") != 1:
            raise InputError(
                f"{key}={value} would be the same in every run. Use -m seed=range(0,N) "
                "instead of runs=N, or dataset.split_seed=seed for a split."
            )
