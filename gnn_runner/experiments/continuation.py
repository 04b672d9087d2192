"""Continues a run that reached `trainer.max_epochs` in a run that differs only by a higher limit.

The shorter run keeps its last checkpoint under a name that both runs derive from their identity without
`max_epochs`. The longer run has its own directory, and resumes from a copy of that checkpoint.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gnn_runner.errors import InputError
from gnn_runner.experiments.plan import Run
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.identity import compute_config_fingerprint
from gnn_runner.runs.result import RunResult
from gnn_runner.storage import write_atomically


def finalize_checkpoint(run: Run, result: RunResult) -> None:
    """Rename the checkpoint of the finished `run` if a longer run can continue it, and else delete it."""
    directory = run.directory
    with suppress(FileNotFoundError):
        if result.reached_max_epochs and not run.prepared.experiment.trainer.schedule_depends_on_max_epochs:
            directory.checkpoint.replace(directory.path / _get_final_checkpoint_name(run))
        else:
            directory.checkpoint.unlink()


def copy_earlier_checkpoint(run: Run) -> RunDirectory | None:
    """Give `run` the checkpoint of the longest run that it continues, and return that run's directory."""
    directory, max_epochs = run.directory, run.prepared.experiment.trainer.max_epochs
    # A search could have pruned `run` at an epoch before that checkpoint.
    if directory.checkpoint.exists() or run.pruning_thresholds:
        return None
    paths = directory.path.parents[1].glob(f"*/{directory.path.name}/{_get_final_checkpoint_name(run)}")
    candidates = [
        (epoch_count, path) for path in paths if 0 < (epoch_count := _count_epochs(path)) < max_epochs
    ]
    if not candidates:
        return None
    _, path = max(candidates)
    write_atomically(directory.checkpoint, path.read_bytes())
    return RunDirectory(path.parent)


def _get_final_checkpoint_name(run: Run) -> str:
    config = run.config
    # The config of a tree ensemble has no such key.
    config["trainer"].pop("max_epochs", None)
    fingerprints = replace(run.prepared.fingerprints, settings=compute_config_fingerprint(config))
    return f"{run.directory.checkpoint.name}-{fingerprints.directory_name}"


def _count_epochs(checkpoint: Path) -> int:
    """Return the epoch count of the run that has `checkpoint`, or 0 if its result is missing or corrupt."""
    with suppress(InputError):
        if result := RunDirectory(checkpoint.parent).read_finished_result():
            return result.epochs
    return 0
