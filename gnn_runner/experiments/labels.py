"""Applies `name`, `tags` and `logger`, which are not part of a run's identity, to existing runs."""

from contextlib import suppress
from dataclasses import replace

from gnn_runner.config.serialization import serialize_config
from gnn_runner.errors import InputError
from gnn_runner.experiments.plan import Run
from gnn_runner.experiments.tracking import RunTracker, compute_logger_digest
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.reader import read_history
from gnn_runner.runs.result import RunResult
from gnn_runner.storage import write_atomically
from gnn_runner.training.checkpoint import EpochMetrics
from gnn_runner.training.loggers import relabel_event_file


def inherit_labels(run: Run) -> Run:
    """Return the unfinished `run` with the labels of its earlier attempt, or the name of another seed."""
    with suppress(InputError, OSError):
        if run.directory.config.exists():
            config = run.directory.read_config()
            return _fill_labels(run, config.get("name"), config.get("tags"))
        siblings = (RunDirectory(path) for path in run.directory.path.parent.iterdir())
        if result := next(filter(None, map(RunDirectory.read_result, siblings)), None):
            return _fill_labels(run, result.name, None)
    return _fill_labels(run, None, None)


def needs_update(run: Run, result: RunResult) -> bool:
    """Return whether `run` has other labels than its finished `result`, or a logger that lacks it."""
    experiment = run.prepared.experiment
    if experiment.name is None and experiment.tags is None and experiment.logger is None:
        return False
    run = _fill_labels(run, result.name, result.tags)
    return _has_new_labels(run, result) or _has_new_logger(run, result)


def update_finished_run(run: Run, result: RunResult) -> RunResult:
    """Relabel the finished `run`, and send it to a logger that lacks it. The caller must hold its lock."""
    run = _fill_labels(run, result.name, result.tags)
    experiment, directory = run.prepared.experiment, run.directory
    if _has_new_labels(run, result):
        labels = {"name": experiment.name, "tags": experiment.tags}
        write_atomically(directory.config, serialize_config(directory.read_config() | labels))
        relabel_event_file(directory, run.hyperparameters, experiment.name, experiment.tags or [])
        directory.append_log(f"Relabelled: {labels}")
        result = directory.update_result(name=experiment.name, tags=experiment.tags)
    if _has_new_logger(run, result):
        rows = zip(*(column.tolist() for column in read_history(directory).values()), strict=True)
        with RunTracker(run) as tracker:
            for number, (train_loss, val_loss, val_metric) in enumerate(rows, 1):
                tracker.add_epoch(EpochMetrics(number, train_loss, val_loss, val_metric, seconds=0))
            result = tracker.add_result(result)
    return result


def _fill_labels(run: Run, stored_name: str | None, stored_tags: list[str] | None) -> Run:
    """Return `run` with the stored labels where its config has None, and with None for an empty label."""
    experiment = run.prepared.experiment
    name = (stored_name if experiment.name is None else experiment.name) or None
    tags = (stored_tags if experiment.tags is None else experiment.tags) or None
    if (name, tags) == (experiment.name, experiment.tags):
        return run
    experiment = experiment.model_copy(update={"name": name, "tags": tags})
    return replace(run, prepared=replace(run.prepared, experiment=experiment))


def _has_new_labels(run: Run, result: RunResult) -> bool:
    experiment = run.prepared.experiment
    return (experiment.name, experiment.tags or []) != (result.name, result.tags)


def _has_new_logger(run: Run, result: RunResult) -> bool:
    return compute_logger_digest(run.prepared.experiment) not in (None, result.logger_digest)
