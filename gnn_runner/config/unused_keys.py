"""Detection of config keys that have no effect.

A built-in model declares them under `_unused_keys_` in its config file, which composition removes:

    _unused_keys_:
      - {when: {layers: 1}, keys: [model.hidden], reason: has no hidden layer}

The rules of the files in its defaults list also apply.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from gnn_runner.config.groups import find_group_options
from gnn_runner.config.recipes import YAML_LOADER
from gnn_runner.config.schema import TREE_TRAINER_KEYS, ExperimentConfig
from gnn_runner.config.trainer_options import find_unused_trainer_keys
from gnn_runner.errors import InputError

RULES_KEY = "_unused_keys_"


@dataclass(frozen=True)
class UnusedKeyRule:
    """States that `keys` have no effect if the model's arguments have all the values in `when`.

    The rule does not apply if one of the options `without` is enabled.
    """

    keys: list[str]
    reason: str
    when: dict[str, Any] = field(default_factory=dict)
    without: list[str] = field(default_factory=list)

    def matches(self, arguments: dict[str, Any], swept_keys: Collection[str]) -> bool:
        """Return whether the rule applies to the model's `arguments`, for all values of `swept_keys`."""
        return (
            self.when.items() <= arguments.items()
            and all(arguments.get(name, False) in (False, "none") for name in self.without)
            and not any(f"model.{name}" in swept_keys for name in [*self.when, *self.without])
            and bool(self.when or "model" not in swept_keys)
        )


def find_unused_keys(experiment: ExperimentConfig, swept_keys: Collection[str] = ()) -> dict[str, str]:
    """Map each key that has no effect in `experiment` to a description of the values that disable it.

    Keys that another value of one of `swept_keys` could enable are omitted.
    """
    model = experiment.model
    causes: dict[str, str] = {}
    for rule in _load_rules(model.target):
        if rule.matches(model.arguments, swept_keys):
            conditions = {f"model.{name}": value for name, value in rule.when.items()} or {
                "model": model.name
            }
            values = " ".join(f"{key}={value}" for key, value in conditions.items())
            causes |= dict.fromkeys(rule.keys, f"{values}, which {rule.reason}")
    return causes | find_unused_trainer_keys(experiment.trainer, swept_keys)


def validate_overrides(keys: Collection[str], experiments: Sequence[ExperimentConfig]) -> None:
    """Raise `InputError` if one of the overridden `keys` has no effect in any of `experiments`."""
    causes = [find_unused_keys(experiment) for experiment in experiments if not experiment.model.is_trees]
    for key in sorted(keys):
        section, _, name = key.partition(".")
        if causes and all(key in cause for cause in causes):
            raise InputError(f"{key} has no effect with {causes[0][key]}. Remove {key}.")
        if not causes and (section == "readout" or (section == "trainer" and name not in TREE_TRAINER_KEYS)):
            raise InputError(f"{key} is for networks, and model={experiments[0].model.name} is not one.")


@cache
def _load_rules(target: str) -> list[UnusedKeyRule]:
    """Select the built-in file by `_target_`, so that its rules also apply to saved and derived configs."""
    for path in find_group_options("model").values():
        source = path.read_text(encoding="utf-8")
        if target in source and yaml.load(source, YAML_LOADER).get("_target_") == target:
            return _read_rules(path)
    return []


def _read_rules(path: Path) -> list[UnusedKeyRule]:
    config = yaml.load(path.read_bytes(), YAML_LOADER)
    rules = [UnusedKeyRule(**rule) for rule in config.get(RULES_KEY, ())]
    for entry in config.get("defaults", ()):
        if entry != "_self_":
            rules += _read_rules(path.parent / f"{entry.partition('@')[0]}.yaml")
    return rules
