"""Composition of the config for one of Hydra's launcher plugins."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from hydra.core.utils import JobRuntime
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig

from gnn_runner.config.compose import Composer
from gnn_runner.config.hydra_adapter import translate_hydra_errors
from gnn_runner.config.overrides import quote_override
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.errors import InputError, suggest_names

LAUNCHER_PREFIX = "hydra/launcher="
_DISABLE_HYDRA_OUTPUT = ("hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none")


def compose_launcher_config(
    composer: Composer,
    launcher_overrides: Sequence[str],
    first_combination: Sequence[str],
    first_experiment: ExperimentConfig,
) -> DictConfig:
    """Return the config for `HydraLoader.launch_jobs`. `launcher_overrides` include `hydra/launcher=NAME`."""
    if first_experiment.executor.kind != "local":
        raise InputError("executor=slurm and hydra/launcher both select where runs execute. Choose one.")
    selection = next(text for text in reversed(launcher_overrides) if text.startswith(LAUNCHER_PREFIX))
    name = selection.removeprefix(LAUNCHER_PREFIX)
    if name not in (installed_names := composer.loader.get_group_options("hydra/launcher")):
        raise InputError(f"No launcher {name!r} is installed. {suggest_names(name, installed_names)}")
    JobRuntime().set("name", "gnn-run")
    # A launcher may write files here that other machines read.
    sweep_directory = Path(first_experiment.out).expanduser().absolute() / "launcher" / uuid.uuid4().hex[:12]
    sweep_override = quote_override("hydra.sweep.dir", str(sweep_directory))
    overrides = [*launcher_overrides, *_DISABLE_HYDRA_OUTPUT, sweep_override, *first_combination]
    with translate_hydra_errors():
        try:
            return composer.loader.load_configuration(composer.config_name, overrides, RunMode.MULTIRUN)
        except HydraException as error:
            if not str(error).startswith("Could not override 'hydra.launcher."):
                raise
            key = str(error).split("'")[1]
            raise InputError(f"There is no option {key} with {selection}.") from None
