"""Executes the trials of a search."""

from collections import Counter
from dataclasses import dataclass

from gnn_runner.api.execution import create_executor
from gnn_runner.api.progress import ProgressDisplay, format_dataset_name, print_notes
from gnn_runner.config.overrides import strip_override_prefix
from gnn_runner.experiments.plan import Run
from gnn_runner.formatting import format_count
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.reports.formats import to_text
from gnn_runner.search.runner import Search, TrialRunner
from gnn_runner.search.space import format_overrides
from gnn_runner.search.study import Study, Trial
from gnn_runner.training.checkpoint import EpochMetrics

LEADERBOARD_ROW_COUNT = 5


def execute_trials(search: Search, trial_count: int, parallel_count: int | None, verbose: bool) -> Study:
    """Run trials until the study has `trial_count`. The caller must hold the lock of the search."""
    prepared, config = search.representative, search.representative.experiment
    concurrent_run_count = min(trial_count, parallel_count or trial_count) * config.runs
    executor = create_executor(prepared.create_runs(), max(2, concurrent_run_count))
    study = search.open_study()
    finished_count = sum(trial.state not in ("running", "failed") for trial in study.trials)
    pending_count = max(trial_count, len(study.trials)) - finished_count
    if verbose:
        print(
            f"Searching {prepared.display_names.method} on {format_dataset_name(prepared)}: "
            f"{format_count(trial_count, 'trial')} of {format_count(config.runs, 'seed')}"
            + (f", {finished_count} already finished" if finished_count else "")
            + (
                f"; {executor.format_resources(prepared.create_runs() * trial_count)}"
                if pending_count
                else ""
            )
        )
        for override in format_overrides(search.space.expressions):
            print(f"  {strip_override_prefix(override)}", flush=True)
        print_notes([prepared])
    with ProgressDisplay(pending_count, pending_count, "trials", verbose) as display:
        observer = _TrialObserver(display, prepared.metric)
        TrialRunner(search, study, trial_count, parallel_count or executor.max_concurrency, observer).run(
            executor
        )
    if verbose:
        print(f"\n{to_text(_build_leaderboard(search, study, trial_count))}")
    return study


def _build_leaderboard(search: Search, study: Study, trial_count: int) -> Document:
    state_counts = Counter(trial.state for trial in study.trials)
    states = ", ".join(f"{count} {state}" for state, count in state_counts.items())
    summary = f"{format_count(len(study.trials), 'trial')}: {states}."
    if len(study.trials) < trial_count and not state_counts["running"]:
        summary += " The space has no other points."
    rows = [
        [
            str(trial.number),
            f"{trial.score:.4f}",
            *(str(trial.point[key]) for key in search.space.expressions),
        ]
        for trial in study.rank_trials()[:LEADERBOARD_ROW_COUNT]
    ]
    header = ["trial", search.representative.metric, *map(strip_override_prefix, search.space.expressions)]
    tables = [ReportTable("Best trials by validation score", header, rows)] if rows else []
    failures = [
        f"FAILED: trial {trial.number}. {trial.error}" for trial in study.trials if trial.state == "failed"
    ]
    return Document("", summary, tables, [*failures, f"The study is in {search.directory}"])


@dataclass(frozen=True)
class _TrialObserver:
    display: ProgressDisplay
    metric: str

    def on_epoch_end(self, run: Run, trial: Trial, epoch: EpochMetrics) -> None:
        self.display.show_epoch(run, f"trial {trial.number}, seed {run.seed}", epoch)

    def on_run_end(self, run: Run) -> None:
        self.display.remove_run(run)

    def on_trial_end(self, trial: Trial) -> None:
        outcome = trial.state if trial.score is None else f"validation {self.metric} {trial.score:.4f}"
        parameters = " ".join(map(strip_override_prefix, format_overrides(trial.point)))
        self.display.advance(f"trial {trial.number}: {outcome} ({parameters})", 1)
