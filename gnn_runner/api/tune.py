"""Searches hyperparameters on the validation split, and evaluates the best trial on new seeds."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from hydra.core.override_parser.types import Override
from pydantic import Field, TypeAdapter, ValidationError

from gnn_runner.api.options import DocumentOptions, Overrides, PathLike
from gnn_runner.api.process_state import isolate_call
from gnn_runner.api.request import ConfigSource, ExperimentRequest
from gnn_runner.api.results import Report
from gnn_runner.config.groups import PRIMARY_CONFIG, find_group_options
from gnn_runner.config.overrides import strip_override_prefix
from gnn_runner.config.schema import MAX_RUNS, ExperimentConfig
from gnn_runner.config.unused_keys import find_unused_keys, validate_overrides
from gnn_runner.distributed.environment import is_distributed
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.runs.identity import get_identifying_options
from gnn_runner.runs.reader import RunRecord
from gnn_runner.runs.result import RunResult
from gnn_runner.search.space import SearchSpace, format_overrides

if TYPE_CHECKING:
    from gnn_runner.search.study import Trial

# A list for one of the first keys fixes the depth, so the file's ranges for the others are omitted.
PER_LAYER_KEYS = ("model.hidden", "model.heads", "model.concat", "trainer.fanout")
DEPTH_KEYS = ("model.layers", "model.propagation_steps")


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a search.

    Attributes:
        directory: The search directory, which contains `study.json` and `best.yaml`.
        trials: All trials, each with its `state` and validation `score`.
        finalist_records: The runs that re-ranked the best trials.
        best_parameters: The searched values of the best trial, by key. None if no trial is complete, or if
            the search `is_pending`.
        report: The summary of the best trial's final runs. None if there are none.
    """

    directory: Path
    trials: Sequence["Trial"] = field(repr=False)
    finalist_records: Sequence[RunRecord] = field(default=(), repr=False)
    best_parameters: dict[str, Any] | None = None
    report: Report | None = None

    @property
    def is_pending(self) -> bool:
        """Whether runs of trials or of finalists are still in SLURM's queue."""
        has_running_trial = any(trial.state == "running" for trial in self.trials)
        return has_running_trial or not all(record.result for record in self.finalist_records)

    @property
    def has_failures(self) -> bool:
        """Whether a trial or a finalist's run failed. Divergence counts only if no finalist has a score."""
        failures = [record.result for record in self.finalist_records if record.state == "failed"]
        return (
            any(trial.state == "failed" for trial in self.trials)
            or any(result and not result.diverged for result in failures)
            or 0 < len(failures) == len(self.finalist_records)
        )

    @property
    def results(self) -> list[RunResult]:
        """The results of the final runs."""
        return self.report.results if self.report else []


def tune_hyperparameters(
    overrides: Overrides = (),
    *,
    dataset: Any = None,
    model: Callable[..., Any] | None = None,
    config_directory: PathLike | None = None,
    config_name: str = PRIMARY_CONFIG,
    verbose: bool = False,
    **options: Any,
) -> SearchResult:
    """Search hyperparameters, as `gnn-run tune` does. See `run_experiment` for the shared arguments.

    Args:
        overrides: Fixed values, and ranges such as `trainer.lr=interval(0.001,0.1)`.
        **options: `trials`, `finalists`, `finalist_runs`, `final_runs`, `parallel`, `prune`, `search`, `to`
            and `overwrite`.
    """
    with isolate_call(verbose, trains=True):
        source = ConfigSource(config_directory, config_name, dataset, model)
        return TuneRequest(overrides, options, source).run(verbose)


class TuneOptions(DocumentOptions):
    trials: int = Field(50, ge=1, le=MAX_RUNS, description="the number of trials")
    finalists: int = Field(3, ge=1, le=MAX_RUNS, description="the number of best trials that are re-ranked")
    finalist_runs: int = Field(5, ge=1, le=MAX_RUNS, description="the number of new seeds for each of them")
    final_runs: int = Field(
        10,
        ge=0,
        le=MAX_RUNS,
        description="the number of new seeds for the best trial; 0 leaves the test set unused",
    )
    parallel: int | None = Field(
        None, ge=1, le=MAX_RUNS, description="concurrent trials; by default, as many as the executor allows"
    )
    prune: bool = Field(True, description="stop unpromising trials early")
    search: str = Field("default", description="the search space file; none searches only the given ranges")

    def validate_values(self, overrides: Sequence[str]) -> None:
        super().validate_values(overrides)
        if self.finalists == 1 and "finalist_runs" in self.model_fields_set:
            raise InputError("finalist_runs has no effect with finalists=1. Remove finalist_runs.")
        if self.to and not self.final_runs:
            raise InputError("to writes the final runs, and final_runs=0 has none. Remove to.")
        if is_distributed() and (self.parallel or 1) > 1:
            raise InputError(
                f"parallel={self.parallel}: under torchrun, trials are sequential. Leave parallel out."
            )


class TuneRequest(ExperimentRequest[TuneOptions, SearchResult]):
    options_class = TuneOptions

    @property
    def uses_workers(self) -> bool:
        return self.configs[0].executor.kind == "local"

    def format_configs(self) -> str:
        ranges = map(strip_override_prefix, format_overrides(self._space.expressions))
        return super().format_configs() + "".join(f"# Searched: {text}\n" for text in ranges)

    def _compose_configs(self, overrides: list[str]) -> list[ExperimentConfig]:
        explicit = {item.key_or_group: item for item in map(self.composer.parse_override, overrides)}
        self._fixed_overrides = [
            str(item.input_line) for item in explicit.values() if not item.is_sweep_override()
        ]
        base_config = self._compose_trial([])
        # An override with a single value removes its key from the space.
        merged = self._read_ranges(base_config) | explicit
        ranges = {key: override for key, override in merged.items() if override.is_sweep_override()}
        for key in find_unused_keys(base_config, swept_keys=list(ranges)):
            if key not in explicit:
                ranges.pop(key, None)
        if "trainer.metric" in ranges:
            raise InputError("trainer.metric is the objective of a search, so it must have a single value.")
        self._space = SearchSpace.from_overrides(list(ranges.values()))
        validate_overrides(
            explicit,
            [
                self._compose_trial(format_overrides(point))
                for point in self._space.generate_boundary_points()
            ],
        )
        return [base_config]

    def _compose_trial(self, overrides: Sequence[str]) -> ExperimentConfig:
        return self.composer.compose_experiment([*self._fixed_overrides, *overrides])

    def _read_ranges(self, config: ExperimentConfig) -> dict[str, Override]:
        """Return the ranges that the search space file defines for the model and dataset of `config`."""
        name, paths = self.options.search, find_group_options("search", self.config_directory)
        if name not in paths:
            raise InputError(f"There is no search {name!r}. {suggest_names(name, paths)}")
        try:
            content = yaml.safe_load(paths[name].read_bytes())
            sections = TypeAdapter(dict[str, dict[str, str | None]]).validate_python(content)
        except (yaml.YAMLError, ValidationError):
            raise InputError(
                f"{paths[name]} must map patterns of MODEL/DATASET to ranges, "
                'as in "*": {trainer.lr: "0.1,0.01"}.'
            ) from None
        task = config.dataset.arguments.get("task")
        dataset_name = task if task in find_group_options("task") else config.dataset.name
        texts: dict[str, str | None] = {}
        for pattern, section in sections.items():
            if fnmatchcase(f"{config.model.name}/{dataset_name}", pattern):
                texts |= section
        options = get_identifying_options(config.model_dump())
        if any(isinstance(options.get(key), list) for key in PER_LAYER_KEYS):
            texts |= dict.fromkeys(DEPTH_KEYS)
        if self.source.model is not None:
            # The file's model keys are not arguments of an in-memory model.
            texts = {key: text for key, text in texts.items() if not key.startswith("model.")}
        ranges = [
            self.composer.parse_override(f"{key}={text}") for key, text in texts.items() if text is not None
        ]
        if single_value := next((override for override in ranges if not override.is_sweep_override()), None):
            raise InputError(f"{paths[name]}: {single_value.input_line} is a single value, not a range.")
        return {override.key_or_group: override for override in ranges}

    def _execute(self, verbose: bool, import_context: AbstractContextManager[None]) -> SearchResult:
        with import_context:
            from filelock import FileLock

            from gnn_runner.api.execution import execute_plan, summarize_plan
            from gnn_runner.api.finalists import rank_finalists
            from gnn_runner.api.search_execution import execute_trials
            from gnn_runner.experiments.run_job import hold_lock
            from gnn_runner.search.runner import Search

        options = self.options
        search = Search(
            lambda overrides: self._apply_components(self._compose_trial(overrides)),
            self._space,
            options.prune,
        )
        with hold_lock(FileLock(search.directory / ".lock"), str(search.directory)):
            study = execute_trials(search, options.trials, options.parallel, verbose)
            result = SearchResult(search.directory, study.trials)
            if result.is_pending or not (ranking := study.rank_trials()):
                return result
            if min(options.finalists, len(ranking)) > 1:
                finalists = study.select_finalists(options.finalists, search.default_point)
                ranking, records = rank_finalists(search, study, finalists, options.finalist_runs, verbose)
                if (result := replace(result, finalist_records=records)).is_pending:
                    return result
            prepared = search.prepare_best_trial(ranking[0], options.final_runs or 1)
        best_overrides = format_overrides(ranking[0].point)
        best_options = get_identifying_options(prepared.experiment.model_dump())
        parameters = {key: best_options.get(key) for key in self._get_keys(best_overrides)}
        if verbose:
            values = " ".join(map(strip_override_prefix, best_overrides))
            print(f"Trial {ranking[0].number} is the best trial: {values}")
        if not options.final_runs:
            return replace(result, best_parameters=parameters)
        plan = prepared.create_runs()
        report = summarize_plan(plan, execute_plan(plan, verbose), options)
        return replace(result, best_parameters=parameters, report=report)
