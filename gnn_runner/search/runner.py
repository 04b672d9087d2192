"""Executes a search. Each finished run may append further runs to the executor's queue."""

import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from gnn_runner.config.schema import MAX_RUNS, MAX_SEED, ExperimentConfig
from gnn_runner.config.serialization import serialize_config
from gnn_runner.errors import InputError
from gnn_runner.executors.base import Executor
from gnn_runner.experiments.plan import PreparedExperiment, Run, prepare_experiment, prepare_experiments
from gnn_runner.experiments.user_code import collect_user_sources
from gnn_runner.runs.directory import SEARCH_DIRECTORY_NAME, RunDirectory
from gnn_runner.runs.identity import compute_config_fingerprint, get_identifying_options
from gnn_runner.runs.reader import read_history
from gnn_runner.runs.result import RunResult
from gnn_runner.search.space import Point, SearchSpace, format_overrides
from gnn_runner.search.study import Study, Trial, compute_best_scores
from gnn_runner.storage import write_atomically
from gnn_runner.training.checkpoint import EpochMetrics


class SearchObserver(Protocol):
    """Receives the progress of a search."""

    def on_epoch_end(self, run: Run, trial: Trial, epoch: EpochMetrics) -> None:
        """Handle the end of an epoch of one of the trial's runs."""

    def on_run_end(self, run: Run) -> None:
        """Handle the end of a run."""

    def on_trial_end(self, trial: Trial) -> None:
        """Handle the final state of a trial."""


class Search:
    """Validates a search space before any file is written, and creates the runs of its trials.

    Args:
        compose: Returns the command's experiment with additional overrides.
        prune: Whether to stop trials by the median stopping rule.

    Attributes:
        representative: The experiment at one point of `space`.
        directory: Holds the study and the trials' run directories.
    """

    def __init__(
        self, compose: Callable[[Sequence[str]], ExperimentConfig], space: SearchSpace, prune: bool
    ) -> None:
        self._compose, self.space, self._prune = compose, space, prune
        self.representative, *_ = prepare_experiments(
            [self._compose_experiment(point) for point in space.generate_boundary_points()]
        )
        experiment = self.representative.experiment
        if not experiment.trainer.score_test:
            raise InputError(
                "trainer.score_test=false does not apply to a search, in which only the final runs of the "
                "best trial evaluate the test set."
            )
        # The final runs directly follow the trials' seeds, and their number must not affect the finalists'.
        self._first_finalist_seed = experiment.seed + experiment.runs + MAX_RUNS
        if experiment.seed + experiment.runs > MAX_SEED:
            raise InputError(f"seed={experiment.seed} leaves no unused seeds for the final runs.")
        search_options = {
            "space": space.expressions,
            "seed": experiment.seed,
            "runs": experiment.runs,
            "prune": prune,
        }
        fingerprints = replace(
            self.representative.fingerprints,
            settings=compute_config_fingerprint(experiment.model_dump() | {"search": search_options}),
        )
        names = experiment.display_names.dataset, experiment.display_names.model
        self.directory = fingerprints.get_group_directory(
            Path(experiment.out).expanduser() / SEARCH_DIRECTORY_NAME, *names
        )

    def open_study(self) -> Study:
        """Load the stored study, or start an empty one."""
        return Study(
            self.directory / "study.json",
            self.space,
            self.representative.metric,
            self.representative.experiment.seed,
        )

    @cached_property
    def default_point(self) -> Point | None:
        """The values that the command has without a search, if they are in the space."""
        return self.space.find_point(get_identifying_options(self._compose([]).model_dump()))

    def create_trial_runs(self, trial: Trial, study: Study) -> list[Run]:
        """Create the runs of `trial`, which do not evaluate the test set. Only the first can be pruned."""
        first, *other_runs = self._prepare_trial(trial).create_runs()
        return [
            replace(first, pruning_thresholds=study.get_pruning_thresholds()) if self._prune else first,
            *other_runs,
        ]

    def prepare_finalist(self, trial: Trial, run_count: int) -> PreparedExperiment:
        """Prepare `trial` with `run_count` seeds that neither the trials nor the final runs use."""
        if self._first_finalist_seed > MAX_SEED:
            raise InputError(
                "There are no unused seeds for the finalists. Decrease seed, or set finalists=1."
            )
        return self._prepare_trial(trial, seed=self._first_finalist_seed, runs=run_count)

    def prepare_best_trial(self, trial: Trial, run_count: int) -> PreparedExperiment:
        """Prepare the config of `trial` with `run_count` unused seeds, and write it to `best.yaml`."""
        experiment = self._compose_experiment(trial.point)
        final_experiment = experiment.model_copy(
            update={"seed": experiment.seed + experiment.runs, "runs": run_count}
        )
        # With the executor as a group and not as values, the file also runs with executor=slurm.
        config = {key: value for key, value in final_experiment.model_dump().items() if key != "executor"}
        write_atomically(
            self.directory / "best.yaml",
            serialize_config({"defaults": ["_self_", {"executor": "local"}]} | config),
        )
        # With --config-dir, a custom model is imported from this directory.
        for name, content in collect_user_sources(config).items():
            write_atomically(self.directory / name, content)
        return prepare_experiment(final_experiment)

    def _prepare_trial(self, trial: Trial, **fields: int) -> PreparedExperiment:
        experiment = self._compose_experiment(trial.point)
        validation_only_config = experiment.trainer.model_copy(update={"score_test": False})
        update = {"trainer": validation_only_config, "out": str(self.directory), **fields}
        return prepare_experiment(experiment.model_copy(update=update))

    def _compose_experiment(self, point: Point) -> ExperimentConfig:
        experiment = self._compose(format_overrides(point))
        # With a split for each seed, one seed's test set would be another's training set.
        return experiment.model_copy(
            update={"dataset": experiment.dataset.resolve_split_seed(experiment.seed)}
        )


class TrialRunner:
    """Keeps `max_concurrency` trials running until the study has `trial_count` trials."""

    def __init__(
        self, search: Search, study: Study, trial_count: int, max_concurrency: int, observer: SearchObserver
    ) -> None:
        self._search, self._study, self._trial_count, self._max_concurrency = (
            search,
            study,
            trial_count,
            max_concurrency,
        )
        self._observer = observer
        self._unfinished_trials = deque(
            trial for trial in study.trials if trial.state in ("running", "failed")
        )
        self._retried_numbers = {trial.number for trial in study.trials if trial.state == "failed"}
        self._pending_runs: deque[Run] = deque()
        self._runs_by_trial: dict[int, list[Run]] = {}
        self._trials_by_run: dict[Run, Trial] = {}
        self._results: dict[RunDirectory, RunResult] = {}

    def run(self, executor: Executor) -> None:
        """Execute the unfinished and the new trials on `executor`."""
        self._start_trials()
        # Records retried trials as running, so that a later command collects their results.
        self._study.save()
        executor.execute(self._pending_runs, self)

    def on_epoch_end(self, run: Run, epoch: EpochMetrics) -> None:
        """Forward the epoch to the search's observer."""
        self._observer.on_epoch_end(run, self._trials_by_run[run], epoch)

    def on_run_end(self, run: Run, result: RunResult) -> None:
        """Update the run's trial, and start new trials."""
        self._results[run.directory] = result
        self._observer.on_run_end(run)
        self._advance_trial(self._trials_by_run.pop(run))
        self._start_trials()

    def _start_trials(self) -> None:
        while len(self._runs_by_trial) < self._max_concurrency and (trial := self._select_next_trial()):
            trial.state, trial.error = "running", None
            try:
                self._runs_by_trial[trial.number] = self._search.create_trial_runs(trial, self._study)
            except InputError as error:
                # Each value was validated in advance, but not each combination.
                trial.state, trial.error = "failed", str(error)
                self._finish_trial(trial)
            else:
                self._advance_trial(trial)

    def _select_next_trial(self) -> Trial | None:
        if self._unfinished_trials:
            return self._unfinished_trials.popleft()
        if len(self._study.trials) >= self._trial_count:
            return None
        point = (not self._study.trials and self._search.default_point) or self._study.suggest_point()
        return self._study.add_trial(point) if point else None

    def _advance_trial(self, trial: Trial) -> None:
        """Queue the trial's next runs, or record its final state."""
        if trial in self._trials_by_run.values():
            return
        runs = self._runs_by_trial[trial.number]
        # A trial that was left running on a cluster may have failed since. Only a retry ignores failures.
        read_result = (
            RunDirectory.read_finished_result
            if trial.number in self._retried_numbers
            else RunDirectory.read_result
        )
        results = [self._results.get(run.directory) or read_result(run.directory) for run in runs]
        first, metric = results[0], runs[0].prepared.metric
        if failure := next((result for result in results if result and result.status == "failed"), None):
            trial.state, trial.error = "diverged" if failure.diverged else "failed", failure.error
            trial.error += f" See {runs[results.index(failure)].directory.log}"
        elif first and (first.pruned or all(results)):
            trial.curve = compute_best_scores(read_history(runs[0].directory)["metric"].tolist(), metric)
            trial.state = "pruned" if first.pruned else "complete"
            if not first.pruned:
                trial.score = statistics.fmean(result.val[metric] for result in results if result)
        else:
            # The other seeds start only if the first is not pruned.
            for run, result in zip(
                runs, results[:1] if runs[0].pruning_thresholds and not first else results, strict=False
            ):
                if not result:
                    self._trials_by_run[run] = trial
                    self._pending_runs.append(run)
            return
        del self._runs_by_trial[trial.number]
        self._finish_trial(trial)

    def _finish_trial(self, trial: Trial) -> None:
        self._study.save()
        self._observer.on_trial_end(trial)
