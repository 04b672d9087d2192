"""Executes one run and writes its run directory."""

import errno
import json
import logging
import multiprocessing
import platform
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import Any, Literal, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.config.serialization import serialize_config
from gnn_runner.data.dataset import Dataset
from gnn_runner.data.shared_memory import share_memory
from gnn_runner.data.sources import build_loader_record
from gnn_runner.distributed.context import SINGLE_PROCESS, DistributedContext
from gnn_runner.distributed.environment import get_local_rank_and_world_size
from gnn_runner.errors import InputError
from gnn_runner.experiments.components import apply_graph_transforms, get_estimator_factory, load_dataset
from gnn_runner.experiments.continuation import copy_earlier_checkpoint, finalize_checkpoint
from gnn_runner.experiments.fingerprints import compute_fingerprints, compute_loader_fingerprint
from gnn_runner.experiments.labels import inherit_labels, needs_update, update_finished_run
from gnn_runner.experiments.plan import Run
from gnn_runner.experiments.tracking import RunTracker
from gnn_runner.formatting import get_first_line
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.identity import Fingerprints
from gnn_runner.runs.result import RunResult
from gnn_runner.storage import atomic_file, remove_partial_files, write_atomically
from gnn_runner.training.checkpoint import EpochMetrics
from gnn_runner.training.devices import get_usable_devices
from gnn_runner.training.estimator import Estimator, FitOptions, get_estimator_class
from gnn_runner.training.evaluation import DivergedError, FitResult
from gnn_runner.training.loggers import MetricsLogger
from gnn_runner.training.memory_estimation import validate_memory

# These would also fail every later run, so they stop the command and leave this run resumable.
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

logger = logging.getLogger(__name__)


class ResourceAllocation(NamedTuple):
    """The device and the thread count of one run."""

    device: str
    threads: int


def execute_run(
    run: Run,
    allocation: ResourceAllocation,
    on_epoch: Callable[[EpochMetrics], None],
    start_ranks: Callable[[Run], DistributedContext] = lambda _: SINGLE_PROCESS,
) -> RunResult:
    """Train or resume `run`, and write its result. A failure is returned as a result, not raised.

    Args:
        start_ranks: Sends `run` to the other ranks. It is called only if they take part in training.
    """
    directory = run.directory
    with _translate_disk_full_errors(directory), hold_lock(FileLock(directory.lock), str(directory.path)):
        if result := directory.read_finished_result():
            return update_finished_run(run, result)
        run = inherit_labels(run)
        directory.result.unlink(missing_ok=True)
        remove_partial_files(directory.path)
        _write_config(run)
        directory.append_log(
            f"Starting {directory.name} on {allocation.device} with {allocation.threads} threads."
        )
        if origin := run.prepared.experiment.provenance.describe():
            directory.append_log(origin)
        with RunTracker(run) as tracker:

            def record_epoch(epoch: EpochMetrics) -> None:
                tracker.add_epoch(epoch)
                on_epoch(epoch)

            result = _attempt_run(run, allocation, record_epoch, start_ranks)
            directory.write_result(result)
            if result.status == "done":
                finalize_checkpoint(run, result)
            return tracker.add_result(result)


def _attempt_run(
    run: Run,
    allocation: ResourceAllocation,
    on_epoch: Callable[[EpochMetrics], None],
    start_ranks: Callable[[Run], DistributedContext],
) -> RunResult:
    try:
        if earlier_directory := copy_earlier_checkpoint(run):
            run.directory.append_log(f"Continuing from the last epoch of {earlier_directory.name}.")
        return build_result(run, allocation, "done", **train_run(run, allocation, on_epoch, start_ranks))
    except (Exception, SystemExit) as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            raise
        run.directory.append_log(f"The run failed.\n{traceback.format_exc()}")
        is_expected = isinstance(error, InputError | DivergedError)
        message = str(error) if is_expected else f"{type(error).__name__}: {error}"
        return build_result(
            run, allocation, "failed", error=message, diverged=isinstance(error, DivergedError)
        )


def read_updated_result(run: Run) -> RunResult | None:
    """Return the result of `run` if it is finished, after applying the run's labels and logger to it."""
    directory = run.directory
    if not (result := directory.read_finished_result()) or not needs_update(run, result):
        return result
    with hold_lock(FileLock(directory.lock), str(directory.path)):
        result = directory.read_finished_result()
        return result and update_finished_run(run, result)


def record_crash(run: Run, allocation: ResourceAllocation, message: str) -> RunResult:
    """Write and return a failed result for a run whose process exited without reporting one."""
    run = inherit_labels(run)
    result = build_result(run, allocation, "failed", error=message)
    # If the directory is locked, another command has resumed the run.
    with suppress(Timeout, OSError), FileLock(run.directory.lock, timeout=0):
        if finished_result := run.directory.read_finished_result():
            return finished_result
        _write_config(run)
        run.directory.append_log(f"The run failed. {message}")
        run.directory.write_result(result)
    return result


def build_result(
    run: Run, allocation: ResourceAllocation, status: Literal["done", "failed"], **fields: Any
) -> RunResult:
    """Build the result of `run` from its metadata and the `RunResult` fields that depend on the outcome."""
    prepared, experiment = run.prepared, run.prepared.experiment
    return RunResult(
        status=status,
        model=prepared.display_names.model,
        dataset=prepared.display_names.dataset,
        name=experiment.name or None,
        tags=experiment.tags or [],
        seed=run.seed,
        metric=prepared.metric,
        synthetic=prepared.synthetic,
        # The lines after the first quote table cells, which may be stored only in tables/.
        notes=[get_first_line(note) for note in prepared.notes],
        recipe=asdict(experiment.recipe_info) if experiment.recipe_info else None,
        device=allocation.device,
        threads=allocation.threads,
        fingerprints=prepared.fingerprints,
        versions=_get_library_versions(),
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
        directory=run.directory.path,
        **asdict(experiment.provenance),
        **fields,
    )


@contextmanager
def hold_lock(lock: FileLock, description: str) -> Iterator[None]:
    """Acquire `lock`. If another process holds it, first log a warning that includes `description`."""
    try:
        lock.acquire(timeout=0)
    except Timeout:
        logger.warning("Waiting for another command that is running %s.", description)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def train_run(
    run: Run,
    allocation: ResourceAllocation,
    on_epoch: Callable[[EpochMetrics], None],
    start_ranks: Callable[[Run], DistributedContext],
) -> dict[str, Any]:
    """Fit and save the model of `run`, and return its `RunResult` fields.

    The code fingerprint starts from this function, so everything that affects a run's numbers must be
    reachable from it or from a `_target_`.
    """
    experiment, directory = run.prepared.experiment, run.directory
    estimator_class = get_estimator_class(experiment.model.target)
    context = start_ranks(run) if estimator_class.supports_distributed else SINGLE_PROCESS
    dataset = load_planned_dataset(experiment, run.seed, run.prepared.fingerprints)
    loader_arguments = experiment.dataset.resolve_split_seed(run.seed).arguments
    for table_file in dataset.files if estimator_class.supports_saving else ():
        table_file.archive_to(
            directory.tables, directory.path.parents[2].glob(f"*/*/*/{directory.tables.name}")
        )
    labels = experiment.name, experiment.tags or ()
    with MetricsLogger(directory, run.prepared.metric, run.hyperparameters, *labels) as metrics_logger:

        def record_epoch(epoch: EpochMetrics) -> None:
            metrics_logger.add_epoch(epoch)
            on_epoch(epoch)

        options = FitOptions(directory.checkpoint, record_epoch, run.pruning_thresholds, context)
        estimator, fit_result = fit_estimator(experiment, run.seed, dataset, allocation, options)
        if estimator.supports_saving:
            estimator.save(
                directory, dataset, build_loader_record(experiment.dataset.target, loader_arguments)
            )
        metrics_logger.add_result(fit_result.best_epoch, val=fit_result.val, test=fit_result.test or {})
    array_paths = {"diagnostics": directory.diagnostics, "validation": directory.validation}
    for name, path in array_paths.items():
        if arrays := getattr(fit_result, name):
            with atomic_file(path) as file:
                np.savez(file, allow_pickle=False, **arrays)
    fields = {
        key: value for key, value in vars(fit_result).items() if key not in array_paths and value is not None
    }
    directory.append_log(f"Done: {fields}")
    return fields | {
        "parameters": estimator.count_parameters(),
        "ranks": context.world_size,
        "level": dataset.level,
        "splits": dataset.get_split_sizes(),
        "split": dataset.split_name,
        "split_seed": loader_arguments.get("split_seed"),
        "split_index": dataset.split_index,
        "split_count": dataset.split_count,
        "is_cross_validation": dataset.is_cross_validation,
        "digests": dataset.compute_label_digests(),
    }


def fit_estimator(
    experiment: ExperimentConfig,
    seed: int,
    dataset: Dataset,
    allocation: ResourceAllocation,
    options: FitOptions,
) -> tuple[Estimator, FitResult]:
    """Create and fit the estimator of one run. Every rank that takes part calls this."""
    estimator = get_estimator_factory(experiment.model)(experiment, dataset)
    model_dataset = apply_graph_transforms(experiment.model, dataset)
    trainer_config = experiment.trainer.model_copy(update=allocation._asdict())
    if experiment.executor.kind != "local" and (spec := estimator.spec):
        # The plan was validated on another machine.
        device = get_usable_devices(allocation.device)[0]
        validate_memory(spec.build(), dataset, spec.symmetrize, trainer_config, device)
    return estimator, estimator.fit(model_dataset, trainer_config, seed, options)


def load_planned_dataset(experiment: ExperimentConfig, seed: int, expected: Fingerprints) -> Dataset:
    """Load a run's dataset. Raise `InputError` if this process's fingerprints differ from `expected`."""
    dataset = load_dataset(experiment.dataset, seed)
    if compute_fingerprints(experiment, dataset) != expected:
        raise InputError("The code or the data changed after this command started. Repeat the command.")
    has_sibling_processes = multiprocessing.parent_process() or get_local_rank_and_world_size()[1] > 1
    # A split that is drawn for one seed cannot be shared with the others.
    if has_sibling_processes and experiment.dataset.resolve_split_seed(seed) == experiment.dataset:
        loader = compute_loader_fingerprint(experiment), experiment.dataset.model_dump()
        key = json.dumps([expected.data, loader, experiment.model.symmetrize])
        # If the cache is full, this process keeps its private copy.
        with suppress(OSError):
            share_memory([dataset, apply_graph_transforms(experiment.model, dataset)], key)
    return dataset


def _write_config(run: Run) -> None:
    write_atomically(run.directory.config, serialize_config(run.config))


@contextmanager
def _translate_disk_full_errors(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise InputError(
            f"Cannot write {error.filename or directory.path}: {error.strerror}. "
            "Finished runs are kept. Free disk space, and repeat the command to resume."
        ) from None


@cache
def _get_library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in (
        "gnn-run",
        "torch",
        "torch-geometric",
        "lightgbm",
        "numba",
        "numpy",
        "rdkit",
        "scikit-learn",
    ):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
