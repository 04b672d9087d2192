"""Locations of the config groups. `--help` imports this module, so it imports neither Hydra nor pydantic."""

from importlib import resources
from pathlib import Path

GROUPS = ("model", "dataset", "recipe", "trainer", "executor", "logger")
PRIMARY_CONFIG = "gnn_run"


def get_config_directory() -> Path:
    """Return the directory of the built-in configs."""
    return Path(str(resources.files("gnn_runner.configs")))


def find_group_options(group: str, config_directory: Path | None = None) -> dict[str, Path]:
    """Return the config files of `group` by name: the built-in ones, then those in `config_directory`."""
    directories = [get_config_directory(), *filter(None, [config_directory])]
    return {path.stem: path for root in directories for path in sorted((root / group).glob("*.yaml"))}


def read_description(path: Path) -> str:
    """Return the comment that starts the config file at `path`, ignoring the `@package` directive."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if "@package" not in line]
    return lines[0].removeprefix("#").strip() if lines and lines[0].startswith("#") else ""
