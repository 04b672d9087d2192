"""Recipes: the hyperparameters for a model on a dataset.

The config `recipe/NAME/MODEL/DATASET` is the file of that name, with the user's preceding the built-in one.
If there is no such file, `recipe/NAME/index.yaml` may map it to a preset in `recipe/presets`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import yaml

from gnn_runner.config.groups import find_group_options, get_config_directory
from gnn_runner.errors import InputError

YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True)
class RecipeInfo:
    """The recipe that an experiment was composed with.

    Args:
        name: The path of its file relative to `recipe/`, without the extension. `none` if no file applied.
        paper: The paper that its values come from, or None.
    """

    name: str
    paper: str | None = None

    def describe(self) -> str:
        """Return the name and the origin of the recipe as one line."""
        if self.name == "none":
            return "none (the defaults of the model and the dataset)"
        return f"{self.name} (from {self.paper})" if self.paper else f"{self.name} (not from a paper)"


@cache
def load_recipe_index() -> dict[str, RecipeInfo]:
    """Return the preset of each config path `recipe/NAME/MODEL/DATASET` that a built-in index lists."""
    index = {}
    for path in get_config_directory().glob("recipe/*/index.yaml"):
        for rule in yaml.load(path.read_bytes(), YAML_LOADER):
            recipe = RecipeInfo(f"presets/{rule['use']}", rule.get("paper"))
            for model, dataset in product(rule["models"], rule["datasets"]):
                index[f"recipe/{path.parent.name}/{model}/{dataset}"] = recipe
    return index


def find_recipe(choices: Mapping[str, str | None], user_config_paths: Collection[str]) -> RecipeInfo | None:
    """Return the recipe that a composition applied, or None if its primary config has no `recipe` group.

    `choices` has the selected option of each group, and `user_config_paths` the user's included files.
    """
    if not (option := choices.get("recipe")):
        return None
    # The primary config's defaults list derives this choice from `recipe`, `model` and `dataset`.
    if name := choices.get("recipe@_global_"):
        config_path = f"recipe/{name}"
        if config_path in user_config_paths or (get_config_directory() / f"{config_path}.yaml").is_file():
            return RecipeInfo(name)
        if config_path in load_recipe_index():
            return load_recipe_index()[config_path]
    return RecipeInfo("none" if option in find_group_options("recipe") else option)


def validate_tuned_recipe(
    choices: Mapping[str, str | None], recipe: RecipeInfo | None, config_directory: Path | None
) -> None:
    """Raise `InputError` if `recipe=tuned` matched no file, in which case the run would use the defaults."""
    if choices.get("recipe") == "tuned" and recipe == RecipeInfo("none"):
        directories = filter(None, [get_config_directory(), config_directory])
        paths = (path for directory in directories for path in directory.glob("recipe/tuned/*/*.yaml"))
        pairs = sorted({f"model={path.parent.name} dataset={path.stem}" for path in paths})
        raise InputError(
            f"recipe=tuned exists only for {', '.join(pairs)}. "
            f"Add recipe/tuned/{choices.get('model')}/{choices.get('dataset')}.yaml to --config-dir."
        )
