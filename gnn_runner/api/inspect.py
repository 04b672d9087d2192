"""Summarizes a dataset without training."""

from contextlib import AbstractContextManager
from typing import Any

from gnn_runner.api.options import DocumentOptions, Overrides, PathLike
from gnn_runner.api.process_state import isolate_call
from gnn_runner.api.request import ConfigSource, ExperimentRequest
from gnn_runner.api.results import Report
from gnn_runner.config.groups import PRIMARY_CONFIG
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.errors import InputError


def inspect_dataset(
    overrides: Overrides = (),
    *,
    dataset: Any = None,
    config_directory: PathLike | None = None,
    config_name: str = PRIMARY_CONFIG,
    verbose: bool = False,
    **options: Any,
) -> Report:
    """Report a dataset's sizes, labels, splits and column roles, as `gnn-run inspect` does.

    See `run_experiment` for the arguments. `overrides` may set only `dataset`, its keys and `seed`.
    """
    with isolate_call(verbose):
        source = ConfigSource(config_directory, config_name, dataset)
        return InspectRequest(overrides, options, source).run(verbose)


class InspectRequest(ExperimentRequest[DocumentOptions, Report]):
    options_class = DocumentOptions

    def _compose_configs(self, overrides: list[str]) -> list[ExperimentConfig]:
        (overrides,) = self.composer.expand_sweep(overrides, "inspect reads one dataset.")
        config = self.composer.compose_experiment(overrides)
        for override in overrides:
            if self.composer.parse_override(override).key_or_group.partition(".")[0] not in (
                "dataset",
                "seed",
            ):
                raise InputError(f"inspect reads only the dataset's options, not {override}.")
        return [config]

    def _execute(self, verbose: bool, import_context: AbstractContextManager[None]) -> Report:
        with import_context:
            from gnn_runner.experiments.dataset_summary import build_dataset_report

        document = build_dataset_report(self._apply_components(self.configs[0]))
        return Report.from_document(document, self.options.output_files)
