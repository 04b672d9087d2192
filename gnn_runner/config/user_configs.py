"""Validation of the files in `--config-dir`."""

from collections.abc import Mapping
from pathlib import Path

from gnn_runner.config.groups import PRIMARY_CONFIG, find_group_options, get_config_directory
from gnn_runner.config.hydra_adapter import UserConfig
from gnn_runner.config.overrides import HYDRA_KEY_HINT
from gnn_runner.errors import InputError, suggest_names


def validate_config_directory(config_directory: Path) -> None:
    """Raise `InputError` if a file has the name of a built-in config, other than a recipe for one pair."""
    for built_in_path in get_config_directory().rglob("*.yaml"):
        relative_path = built_in_path.relative_to(get_config_directory())
        user_path = config_directory / relative_path
        is_replaceable = relative_path.match("recipe/*/*/*.yaml")
        if not is_replaceable and user_path.exists() and not user_path.samefile(built_in_path):
            raise InputError(f"{user_path} has the name of a built-in config. Rename it.")


def validate_config_name(config_name: str, config_directory: Path | None) -> None:
    """Raise `InputError` if `config_name` is not a primary config."""
    names = find_group_options("", config_directory)
    if config_name.removesuffix(".yaml") not in names:
        raise InputError(
            f"--config-name {config_name} is not in the --config-dir directory. "
            f"{suggest_names(config_name, names.keys() - {PRIMARY_CONFIG})}"
        )


def validate_no_hydra_keys(user_configs: Mapping[str, UserConfig]) -> None:
    """Raise `InputError` if one of `user_configs` sets a `hydra` key or group, which would have no effect."""
    for config_path, config in user_configs.items():
        for key in [*config.options, *config.groups]:
            # Hydra applies hydra.searchpath during composition, so it does take effect.
            if key.startswith(("hydra.", "hydra/")) and key != "hydra.searchpath":
                raise InputError(f"{config_path}.yaml sets {key}. {HYDRA_KEY_HINT}")


def find_single_layer_keys(user_configs: Mapping[str, UserConfig]) -> set[str]:
    """Return the model keys of each file that sets `model.layers=1`, all of which must have an effect."""
    return {
        key
        for options, _ in user_configs.values()
        # A run's saved config, which has model.name, lists every key regardless of its effect.
        if options.get("model.layers") == 1 and "model.name" not in options
        for key in options
        if key.startswith("model.")
    }
