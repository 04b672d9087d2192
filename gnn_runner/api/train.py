"""Trains and evaluates one configuration or a sweep."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from gnn_runner.api.options import DocumentOptions, Overrides, PathLike
from gnn_runner.api.process_state import isolate_call
from gnn_runner.api.request import ConfigSource, ExperimentRequest
from gnn_runner.api.results import Report
from gnn_runner.config.groups import PRIMARY_CONFIG
from gnn_runner.config.launcher import LAUNCHER_PREFIX, compose_launcher_config
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.errors import InputError
from gnn_runner.runs.result import RunResult


def run_experiment(
    overrides: Overrides = (),
    *,
    dataset: Any = None,
    model: Callable[..., Any] | None = None,
    config_directory: PathLike | None = None,
    config_name: str = PRIMARY_CONFIG,
    verbose: bool = False,
    **options: Any,
) -> list[RunResult]:
    """Train and evaluate, as `gnn-run` does. Finished runs are skipped, and interrupted runs resume.

    Args:
        overrides: `key=value` overrides as a list, one string or a dictionary. `key=a,b` is a sweep.
        dataset: A PyG `Data` object or dataset, used instead of `dataset=NAME`.
        model: A class or factory that takes `in_channels` and `out_channels`, used instead of `model=NAME`.
        config_directory: A directory of custom configs and models, as for `--config-dir`.
        config_name: A complete config in `config_directory`, as for `--config-name`.
        verbose: Whether to print progress.
        **options: `to` (one report file or a list of them) and `overwrite`.

    Returns:
        One result per run, with `val`, `test` and `directory`. A failed run has `status == "failed"` and an
        `error`, and does not stop the others. Runs that are still in SLURM's queue are omitted.

    Raises:
        InputError: An override, argument or input file is invalid.
    """
    with isolate_call(verbose, trains=True):
        source = ConfigSource(config_directory, config_name, dataset, model)
        return TrainRequest(overrides, options, source).run(verbose).results


class TrainRequest(ExperimentRequest[DocumentOptions, Report]):
    """Sweeps and Hydra launchers are accepted only if `multirun`."""

    options_class = DocumentOptions

    def __init__(
        self, overrides: Overrides, keywords: Mapping[str, Any], source: ConfigSource, multirun: bool = True
    ) -> None:
        self._multirun = multirun
        super().__init__(overrides, keywords, source)

    @property
    def uses_workers(self) -> bool:
        return super().uses_workers and self._launcher_config is None

    def _compose_configs(self, overrides: list[str]) -> list[ExperimentConfig]:
        launcher_overrides = []
        if self._multirun and any(override.startswith(LAUNCHER_PREFIX) for override in overrides):
            if self.source.dataset is not None or self.source.model is not None:
                raise InputError(
                    "hydra/launcher cannot be combined with the arguments `dataset` and `model`."
                )
            prefixes = LAUNCHER_PREFIX, "hydra.launcher."
            launcher_overrides = [
                override for override in overrides if override.lstrip("+").startswith(prefixes)
            ]
        self._combinations = self.composer.expand_sweep(
            [override for override in overrides if override not in launcher_overrides],
            None if self._multirun else "Add -m to run each of them, or write a list as [a,b].",
        )
        configs = self.composer.compose_experiments(self._combinations)
        self._launcher_config = None
        if launcher_overrides:
            # Hydra composes each job again, and needs the files that `dataset.task` selects.
            self._combinations = [
                [
                    *combination,
                    *(
                        text
                        for text in self.composer.select_config_files(combination)
                        if text not in combination
                    ),
                ]
                for combination in self._combinations
            ]
            self._launcher_config = compose_launcher_config(
                self.composer, launcher_overrides, self._combinations[0], configs[0]
            )
        return configs

    def _execute(self, verbose: bool, import_context: AbstractContextManager[None]) -> Report:
        with import_context:
            from gnn_runner.api.execution import execute_plan, summarize_plan
            from gnn_runner.experiments.plan import build_plan, prepare_experiments

        experiments = prepare_experiments([self._apply_components(config) for config in self.configs])
        plan = build_plan(experiments)
        if self._launcher_config is None:
            records = execute_plan(plan, verbose)
        else:
            from gnn_runner.api.launcher import launch_plan

            records = launch_plan(
                self.composer, self._launcher_config, self._combinations, experiments, plan, verbose
            )
        return summarize_plan(plan, records, self.options)
