"""Executes runs under torchrun. Rank 0 plans and writes files, and all ranks train each run together."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from functools import partial

import torch
from torch import distributed

from gnn_runner.config.schema import ExperimentConfig, validate_config
from gnn_runner.distributed.context import DistributedContext, RankLostError, translate_distributed_errors
from gnn_runner.distributed.environment import get_local_rank_and_world_size, get_rank_and_world_size
from gnn_runner.errors import InputError
from gnn_runner.executors.base import RunObserver
from gnn_runner.executors.worker import throttle_callback
from gnn_runner.experiments.plan import Run
from gnn_runner.experiments.run_job import (
    ResourceAllocation,
    execute_run,
    fit_estimator,
    load_planned_dataset,
)
from gnn_runner.formatting import format_count
from gnn_runner.runs.identity import Fingerprints
from gnn_runner.training.devices import get_core_count
from gnn_runner.training.estimator import FitOptions, get_estimator_class
from gnn_runner.training.evaluation import DivergedError

# The other ranks block while rank 0 fits trees or waits for a lock. A rank's exit is detected immediately.
PROCESS_GROUP_TIMEOUT = timedelta(days=1)


def init_process_group() -> None:
    """Initialize the default process group, with NCCL for CUDA tensors if it is available."""
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    with translate_distributed_errors():
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=PROCESS_GROUP_TIMEOUT
        )


def stop_worker_ranks() -> None:
    """Signal the other ranks to exit, unless a failed run has destroyed the process group."""
    if distributed.is_initialized():
        with suppress(RankLostError):
            DistributedContext(*get_rank_and_world_size()).broadcast_bytes()


class TorchrunExecutor:
    """Executes one run at a time on all ranks. Only rank 0 creates it."""

    max_concurrency = 1

    def format_resources(self, runs: Sequence[Run]) -> str:
        """Describe the rank count and each rank's device."""
        allocations = (
            _allocate_resources(run.prepared.experiment, run.prepared.benefits_from_threads) for run in runs
        )
        resources = (
            f"cpu with {format_count(threads, 'thread')}" if device == "cpu" else "cuda"
            for device, threads in allocations
        )
        return f"on {get_rank_and_world_size()[1]} ranks, each on {' or '.join(dict.fromkeys(resources))}"

    def execute(self, pending_runs: deque[Run], observer: RunObserver) -> None:
        """Execute `pending_runs`. Raise `InputError` after a failure other than divergence."""
        while pending_runs:
            run, is_synchronized = pending_runs.popleft(), False
            allocation = _allocate_resources(run.prepared.experiment, run.prepared.benefits_from_threads)
            on_epoch = throttle_callback(partial(observer.on_epoch_end, run))
            try:
                result = execute_run(run, allocation, on_epoch, _broadcast_run)
                # All ranks detect divergence at the same epoch. Any other failure may desynchronize them.
                is_synchronized = result.status == "done" or result.diverged
            finally:
                if not is_synchronized:
                    distributed.destroy_process_group()
            observer.on_run_end(run, result)
            if not is_synchronized:
                raise InputError("Under torchrun, a failed run ends the command. Repeat it to resume.")


def run_worker_rank() -> None:
    """Train the runs that rank 0 broadcasts as JSON, without writing any file."""
    context = DistributedContext(*get_rank_and_world_size())
    while request := json.loads(context.broadcast_bytes() or "null"):
        experiment = validate_config(request["config"])
        dataset = load_planned_dataset(experiment, experiment.seed, Fingerprints(**request["fingerprints"]))
        allocation = _allocate_resources(experiment, request["benefits_from_threads"])
        options = FitOptions(pruning_thresholds=dict(request["pruning_thresholds"]), context=context)
        with suppress(DivergedError):
            fit_estimator(experiment, experiment.seed, dataset, allocation, options)


def _broadcast_run(run: Run) -> DistributedContext:
    context = DistributedContext(*get_rank_and_world_size())
    request = {
        "config": run.config,
        "fingerprints": asdict(run.prepared.fingerprints),
        "benefits_from_threads": run.prepared.benefits_from_threads,
        "pruning_thresholds": list(run.pruning_thresholds.items()),
    }
    context.broadcast_bytes(json.dumps(request).encode())
    return context


def _allocate_resources(experiment: ExperimentConfig, benefits_from_threads: bool) -> ResourceAllocation:
    (local_rank, local_world_size), trainer = get_local_rank_and_world_size(), experiment.trainer
    core_count = max(1, get_core_count() // local_world_size) if benefits_from_threads else 1
    thread_count = core_count if trainer.threads == "auto" else trainer.threads
    devices = get_estimator_class(experiment.model.target).get_devices(trainer.device)
    if devices[0].type == "cpu":
        return ResourceAllocation("cpu", thread_count)
    if local_world_size > len(devices):
        raise InputError(
            f"Each of this machine's {local_world_size} ranks needs a separate GPU, and "
            f"trainer.device={trainer.device} allows {len(devices)}."
        )
    torch.cuda.set_device(devices[local_rank])
    return ResourceAllocation(str(devices[local_rank]), thread_count)
