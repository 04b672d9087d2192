"""Progress output: a live display on a terminal, and plain lines otherwise."""

import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Column

from gnn_runner.executors.base import Executor
from gnn_runner.experiments.plan import PreparedExperiment, Run
from gnn_runner.formatting import format_count, get_first_line
from gnn_runner.runs.result import RunResult
from gnn_runner.training.checkpoint import EpochMetrics

# Without a terminal, a status line is printed after this long with no output.
HEARTBEAT_INTERVAL_SECONDS = 60


class ProgressDisplay(ExitStack):
    """Shows the progress of runs or trials.

    Args:
        item_count: The number of items.
        total_cost: The sum of the items' estimated costs, in any unit.
        item_name: The plural noun for the items.
        verbose: If false, nothing is shown.
    """

    def __init__(self, item_count: int, total_cost: float, item_name: str, verbose: bool) -> None:
        super().__init__()
        self._item_count, self._total_cost, self._verbose = item_count, total_cost, verbose
        self._finished_count, self._finished_cost = 0, 0.0
        self._started_at = self._printed_at = time.monotonic()
        self._task_ids: dict[Run, TaskID] = {}
        self._progress = Progress(
            # A long label wraps, so that the status is never truncated.
            TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold")),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[status]}", markup=False),
            TimeElapsedColumn(),
            console=Console(soft_wrap=True),
            transient=True,
            disable=not (verbose and sys.stdout.isatty()),
        )
        self._overall_task_id = self._progress.add_task(
            f"all {item_name}", total=total_cost, status=f"0 of {item_count}", visible=item_count > 1
        )
        if not self._progress.disable:
            self.enter_context(self._progress)

    def show_epoch(self, run: Run, label: str, epoch: EpochMetrics) -> None:
        """Update the row of `run`, and add the row if this is its first epoch."""
        status = f"epoch {epoch.number}, val {run.prepared.metric} {epoch.val_metric:.4f}"
        if not (self._task_ids or self._finished_count):
            # Exclude start-up time from the estimate of the remaining time.
            self._started_at = time.monotonic()
        if run not in self._task_ids:
            max_epochs = run.prepared.experiment.trainer.max_epochs
            self._task_ids[run] = self._progress.add_task(label, total=max_epochs, status=status)
        self._progress.update(self._task_ids[run], completed=epoch.number, status=status)
        if self._progress.disable and time.monotonic() - self._printed_at > HEARTBEAT_INTERVAL_SECONDS:
            self._print_line(f"{label}: {status}")

    def remove_run(self, run: Run) -> None:
        """Remove the row of `run`, if it has one."""
        if run in self._task_ids:
            self._progress.remove_task(self._task_ids.pop(run))

    def advance(self, line: str, cost: float) -> None:
        """Count one item of the given `cost` as finished, and print `line`."""
        self._finished_count += 1
        self._finished_cost += cost
        status = f"{self._finished_count} of {self._item_count}"
        if self._finished_count < self._item_count:
            status += f", about {_format_duration(self._estimate_remaining_seconds())} left"
        self._progress.update(self._overall_task_id, advance=cost, status=status)
        self._print_line(f"[{status}] {line}" if self._progress.disable and self._item_count > 1 else line)

    def _estimate_remaining_seconds(self) -> float:
        running_count = min(len(self._task_ids), self._item_count - self._finished_count)
        # A running item counts as half of an average finished one.
        spent_cost = self._finished_cost * (1 + running_count / 2 / self._finished_count)
        return (time.monotonic() - self._started_at) / spent_cost * (self._total_cost - spent_cost)

    def _print_line(self, line: str) -> None:
        self._printed_at = time.monotonic()
        if self._verbose:
            print(line, flush=True)


def print_plan(
    plan: Sequence[Run], pending_runs: Sequence[Run], titles: Sequence[str], executor: Executor
) -> None:
    """Print what `plan` contains, and where and why its `pending_runs` will execute."""
    line = f"{titles[0] if len(titles) == 1 else f'{len(titles)} configurations'}: "
    line += format_count(len(plan), "run")
    if finished_count := len(plan) - len(pending_runs):
        line += f", {finished_count:,} already finished and skipped"
    print(f"{line}; {executor.format_resources(pending_runs)}" if pending_runs else line, flush=True)
    print_notes(run.prepared for run in plan)
    for run in pending_runs:
        if failure := run.directory.read_result():
            print(f"Trying {run.directory.path} again. It failed earlier: {get_first_line(failure.error)}")
    if stale_count := sum(run.has_stale_result() for run in pending_runs):
        print(
            f"{format_count(stale_count, 'run')} finished earlier with other code, and will be recomputed. "
            "The earlier results are kept."
        )


def print_notes(experiments: Iterable[PreparedExperiment]) -> None:
    """Print each distinct recipe of `experiments`, and each distinct note on their data and models."""
    pairs_by_recipe: dict[str, dict[str, None]] = {}
    notes: dict[str, None] = {}
    for prepared in {id(prepared): prepared for prepared in experiments}.values():
        config = prepared.experiment
        if config.recipe_info:
            pairs = pairs_by_recipe.setdefault(config.recipe_info.describe(), {})
            pairs[f"{prepared.display_names.model} on {prepared.display_names.dataset}"] = None
        notes |= dict.fromkeys(f"{format_dataset_name(prepared)}: {note}" for note in prepared.notes)
    for recipe, pairs in pairs_by_recipe.items():
        scope = f" for {', '.join(pairs)}" if len(pairs_by_recipe) > 1 else ""
        print(f"Recipe{scope}: {recipe}", flush=True)
    for note in notes:
        print(note, flush=True)


def format_dataset_name(prepared: PreparedExperiment) -> str:
    """Return the name of the experiment's dataset, with a marker if the data is synthetic."""
    return prepared.display_names.dataset + (" (synthetic)" if prepared.synthetic else "")


def format_result(run: Run, result: RunResult) -> str:
    """Return a one-line description of the `result` of `run`."""
    if result.status == "failed":
        return f"FAILED. {result.error} See {run.directory.log}"
    split = "test" if result.test else "val"
    details = [f"weights of epoch {result.best_epoch} of {result.epochs}"] if result.epochs else []
    details.append(f"{result.train_seconds:.1f} s")
    if result.reached_max_epochs:
        details.append("stopped by max_epochs")
    if result.resumed_from_epoch:
        details.append(f"resumed from epoch {result.resumed_from_epoch}")
    return f"{split} {result.metric} {result.get_scores(split)[result.metric]:.4f} ({', '.join(details)})"


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
