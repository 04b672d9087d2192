"""Executes a plan and summarizes it. Every subcommand that trains uses this module."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gnn_runner.api.options import DocumentOptions
from gnn_runner.api.progress import ProgressDisplay, format_dataset_name, format_result, print_plan
from gnn_runner.api.results import Report
from gnn_runner.distributed.environment import is_distributed
from gnn_runner.errors import InputError
from gnn_runner.executors.base import Executor
from gnn_runner.executors.local import LocalExecutor
from gnn_runner.executors.slurm import SlurmExecutor
from gnn_runner.executors.torchrun import TorchrunExecutor
from gnn_runner.experiments.plan import PreparedExperiment, Run
from gnn_runner.experiments.run_job import read_updated_result
from gnn_runner.formatting import format_value
from gnn_runner.reports.comparison import RunGroup, find_differing_keys, group_runs
from gnn_runner.reports.notes import format_failures
from gnn_runner.reports.summary import build_summary_report, format_summary
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.identity import Fingerprints, get_identifying_options
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.runs.queues import SLURM_DIRECTORY_NAME, register_queued_runs
from gnn_runner.runs.reader import RunRecord, get_run_state
from gnn_runner.runs.result import RunResult
from gnn_runner.training.checkpoint import EpochMetrics


def create_executor(plan: Sequence[Run], run_count: int | None = None) -> Executor:
    """Create the executor for `plan`. `run_count` is the expected number of runs if `plan` is a sample."""
    config = plan[0].prepared.experiment
    if is_distributed():
        return TorchrunExecutor()
    if config.executor.kind == "slurm":
        if other := next((run for run in plan if run.prepared.experiment.out != config.out), None):
            raise InputError(
                f"executor=slurm needs one output directory, but out is both {config.out} and "
                f"{other.prepared.experiment.out}."
            )
        return SlurmExecutor(config.executor, Path(config.out).expanduser() / SLURM_DIRECTORY_NAME)
    return LocalExecutor(plan, run_count)


def execute_plan(
    plan: Sequence[Run],
    verbose: bool,
    executor: Executor | None = None,
    titles: Mapping[Fingerprints, str] | None = None,
) -> list[RunRecord]:
    """Execute the unfinished runs of `plan`, and return a record per run. `titles` label the progress."""
    executor = executor or create_executor(plan)
    titles = titles or _format_titles(run.prepared for run in plan)
    results = {run.directory: result for run in plan if (result := read_updated_result(run))}
    pending_runs = [run for run in plan if run.directory not in results]
    if verbose:
        print_plan(plan, pending_runs, list(titles.values()), executor)
    total_cost = sum(run.prepared.estimated_seconds for run in pending_runs)
    with (
        register_queued_runs(run.directory for run in pending_runs),
        ProgressDisplay(len(pending_runs), total_cost, "runs", verbose) as display,
    ):
        executor.execute(deque(pending_runs), _PlanObserver(display, titles, results))
    return build_records(plan, results)


def build_records(plan: Sequence[Run], results: Mapping[RunDirectory, RunResult]) -> list[RunRecord]:
    """Return a record per run of `plan`, with its entry of `results` if it has one."""
    options = _get_options_by_group(run.prepared for run in plan)
    records = []
    for run in plan:
        key, result = run.prepared.fingerprints, results.get(run.directory)
        state = get_run_state(run.directory, result)
        # After execution, a run that is neither finished nor running is in SLURM's queue.
        state = "waiting" if state == "interrupted" else state
        labels = result or run.prepared.experiment
        records.append(
            RunRecord(
                run.directory,
                key.directory_name,
                options[key],
                run.seed,
                state,
                result,
                labels.name or None,
                labels.tags or (),
            )
        )
    return records


def group_records[KeyT](
    experiments: Mapping[KeyT, PreparedExperiment], records: Sequence[RunRecord]
) -> dict[KeyT, RunGroup]:
    """Return the records of each experiment, under the experiment's key."""
    by_directory = {record.directory: record for record in records}
    return {
        key: RunGroup([by_directory[run.directory] for run in prepared.create_runs()])
        for key, prepared in experiments.items()
    }


def summarize_plan(plan: Sequence[Run], records: Sequence[RunRecord], options: DocumentOptions) -> Report:
    """Return a report whose text is one line for one finished configuration, and otherwise a table."""
    title, *other_titles = _format_titles(run.prepared for run in plan).values()
    report = Report("", records=records)
    needs_table = bool(other_titles) or len(report.results) < len(records)
    if needs_table or options.to:
        document = build_summary_report(records, options.has_html_output)
        report = Report.from_document(document, options.output_files, records, _format_best_runs(records))
    if needs_table:
        return report
    directory = plan[0].directory.path if len(plan) == 1 else plan[0].directory.path.parent
    failures = format_failures(records) if len(plan) > 1 else ()
    lines = [f"{title}: {format_summary(report.results)}", f"  in {directory}", *failures]
    return replace(report, text="".join(f"{line}\n" for line in lines))


def _format_best_runs(records: Sequence[RunRecord]) -> list[str]:
    """Return a line per table with the best seed of its best configuration, both selected on validation."""
    lines = []
    for comparison in group_runs(records):
        if comparison.ranking:
            metric, direction = comparison.metric, get_metric_direction(comparison.metric)
            best = max(comparison.ranking[0].results, key=lambda result: direction * result.val[metric])
            names, score = best.display_names, f"validation {metric} {best.val[metric]:.4f}"
            lines.append(f"Best run on {names.dataset} ({names.method}, {score}): {best.directory}")
    return lines


def _get_options_by_group(experiments: Iterable[PreparedExperiment]) -> dict[Fingerprints, dict[str, object]]:
    configs = {prepared.fingerprints: prepared.experiment for prepared in experiments}
    return {key: get_identifying_options(config.model_dump()) for key, config in configs.items()}


def _format_titles(experiments: Iterable[PreparedExperiment]) -> dict[Fingerprints, str]:
    """Return each experiment's model and dataset, followed by the options that distinguish it."""
    by_key = {prepared.fingerprints: prepared for prepared in experiments}
    options_by_group = _get_options_by_group(by_key.values())
    swept_keys = find_differing_keys(options_by_group.values())
    return {
        key: f"{by_key[key].display_names.method} on {format_dataset_name(by_key[key])}"
        + "".join(f" {name}={format_value(options[name])}" for name in swept_keys if name in options)
        for key, options in options_by_group.items()
    }


@dataclass(frozen=True)
class _PlanObserver:
    """Adds each result to `results`, and updates `display`."""

    display: ProgressDisplay
    titles: Mapping[Fingerprints, str]
    results: dict[RunDirectory, RunResult]

    def on_epoch_end(self, run: Run, epoch: EpochMetrics) -> None:
        self.display.show_epoch(run, self._format_label(run), epoch)

    def on_run_end(self, run: Run, result: RunResult) -> None:
        self.results[run.directory] = result
        self.display.remove_run(run)
        self.display.advance(
            f"{self._format_label(run)}: {format_result(run, result)}", run.prepared.estimated_seconds
        )

    def _format_label(self, run: Run) -> str:
        title = f"{self.titles[run.prepared.fingerprints]}, " if len(self.titles) > 1 else ""
        return f"{title}seed {run.seed}"
