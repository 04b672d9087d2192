"""Packs runs into the tasks of a SLURM job array, and polls their run directories."""

import io
import logging
import math
import os
import shutil
import sys
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gnn_runner.config.schema import SlurmExecutorConfig
from gnn_runner.errors import InputError
from gnn_runner.executors.base import RunObserver
from gnn_runner.experiments.plan import Run
from gnn_runner.experiments.run_job import ResourceAllocation, build_result
from gnn_runner.formatting import format_count
from gnn_runner.runs.directory import FORMAT, write_json
from gnn_runner.runs.queues import JOB_PREFIX, get_run_key, query_slurm_queue
from gnn_runner.runs.result import RunResult

# SLURM's default MaxArraySize.
MAX_ARRAY_SIZE = 1000
# A shorter task spends too much of its time in the queue and on imports.
TARGET_TASK_SECONDS = 600
# A task is signalled `WARNING_SECONDS` before its time limit, and requeues itself up to `MAX_TIMEOUTS` times.
WARNING_SECONDS, MAX_TIMEOUTS = 30, 20
MAX_POLL_SECONDS, MAX_FAILED_POLLS = 30, 10
MAX_SEARCH_TASKS = 8
# Prefixes of the variables that configure SLURM's commands, as opposed to describing an allocation.
CLIENT_VARIABLE_PREFIXES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")

logger = logging.getLogger(__name__)


class SlurmExecutor:
    """Submits runs to SLURM. `directory` gets a subdirectory for each array, with its logs and task list."""

    def __init__(self, config: SlurmExecutorConfig, directory: Path) -> None:
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise InputError(
                'executor=slurm needs submitit. In the project directory, run: pip install ".[slurm]"'
            ) from None
        if missing_commands := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
            raise InputError(
                f"executor=slurm needs SLURM's commands, and {missing_commands[0]} is not on the PATH."
            )
        if "%" in str(directory.absolute()):
            raise InputError(
                f"SLURM reads the % in {directory.absolute()} as a pattern. Choose another out=."
            )
        self._config, self._directory = config, directory.absolute()
        self._worker_count = (config.gpus or config.cpus) if config.workers == "auto" else config.workers
        self.max_concurrency = min(config.max_tasks, MAX_SEARCH_TASKS) * self._worker_count

    def format_resources(self, runs: Sequence[Run]) -> str:
        """Describe where `runs` will execute."""
        return "on SLURM"

    def execute(self, pending_runs: deque[Run], observer: RunObserver) -> None:
        """Submit the runs that are not queued, and poll for their results if `executor.wait` is set."""
        # Each submitted run, with the log directory of its array.
        submitted_runs: dict[Run, Path] = {}
        dequeued_runs: set[Run] = set()
        started_at, failed_poll_count = time.monotonic(), 0
        while pending_runs or submitted_runs:
            if pending_runs:
                submitted_runs |= self._submit_new_runs(
                    [pending_runs.popleft() for _ in range(len(pending_runs))]
                )
            if not self._config.wait:
                return
            time.sleep(min(MAX_POLL_SECONDS, 1 + (time.monotonic() - started_at) / 30))
            try:
                queued, failed_poll_count = query_slurm_queue(self._directory), 0
            except InputError:
                if (failed_poll_count := failed_poll_count + 1) >= MAX_FAILED_POLLS:
                    raise
                continue
            for run, log_directory in list(submitted_runs.items()):
                result = run.directory.read_result()
                # A network file system may show a result shortly after its task has ended, so poll twice.
                if result is None and get_run_key(run.directory) not in queued and run in dequeued_runs:
                    result = _build_lost_result(run, log_directory)
                if get_run_key(run.directory) not in queued:
                    dequeued_runs.add(run)
                if result:
                    del submitted_runs[run]
                    observer.on_run_end(run, result)

    def _submit_new_runs(self, runs: Sequence[Run]) -> dict[Run, Path]:
        # Only the owner has access, because submitit passes each task to its node as a pickle.
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self._directory / ".lock"):
            queued = query_slurm_queue(self._directory)
            log_directories = {
                run: queued[get_run_key(run.directory)]
                for run in runs
                if get_run_key(run.directory) in queued
            }
            if log_directories:
                logger.info("Already in the queue: %s.", format_count(len(log_directories), "run"))
            new_runs = [
                run for run in runs if run not in log_directories and not run.directory.read_finished_result()
            ]
            tasks = self._pack_tasks(new_runs)
            for start_index in range(0, len(tasks), MAX_ARRAY_SIZE):
                array = tasks[start_index : start_index + MAX_ARRAY_SIZE]
                log_directories |= dict.fromkeys(
                    (run for task in array for run in task), self._submit_array(array)
                )
        return dict.fromkeys(runs, self._directory) | log_directories

    def _pack_tasks(self, runs: Sequence[Run]) -> list[list[Run]]:
        runs_per_task = self._config.runs_per_task
        if runs_per_task != "auto":
            return [
                list(runs[start_index : start_index + runs_per_task])
                for start_index in range(0, len(runs), runs_per_task)
            ]
        capacity_seconds = min(TARGET_TASK_SECONDS, self._config.minutes * 60 / 2) * self._worker_count
        tasks: list[list[Run]] = []
        remaining_seconds = 0.0
        for run in runs:
            if not tasks or (
                run.prepared.estimated_seconds > remaining_seconds and len(tasks[-1]) >= self._worker_count
            ):
                tasks.append([])
                remaining_seconds = capacity_seconds
            tasks[-1].append(run)
            remaining_seconds -= run.prepared.estimated_seconds
        return tasks

    def _submit_array(self, tasks: Sequence[Sequence[Run]]) -> Path:
        import submitit

        from gnn_runner.executors.slurm_task import SlurmArrayTask

        config, name = self._config, JOB_PREFIX + uuid.uuid4().hex[:12]
        directory = self._directory / name
        # Written before submission, so that the runs of every queued job are known.
        write_json(
            directory / "tasks.json",
            {"format": FORMAT, "tasks": [[get_run_key(run.directory) for run in task] for task in tasks]},
        )
        failed_runs = [run for task in tasks for run in task if run.directory.read_result()]
        executor = submitit.SlurmExecutor(directory, max_num_timeout=MAX_TIMEOUTS)
        executor.update_parameters(
            job_name=name,
            partition=config.partition,
            time=config.minutes,
            cpus_per_task=config.cpus,
            gpus_per_node=config.gpus or None,
            mem=config.memory_gb and f"{math.ceil(config.memory_gb * 1024)}M",
            array_parallelism=config.max_tasks,
            signal_delay_s=WARNING_SECONDS,
            stderr_to_stdout=True,
            wckey=None,
            # Since SLURM 22.05, srun does not inherit --cpus-per-task from sbatch. It does inherit --ntasks,
            # and would start that many copies of the task.
            srun_args=[f"--cpus-per-task={config.cpus}", "--ntasks=1"],
            additional_parameters={"requeue": True, **config.sbatch},
        )
        try:
            # submitit both prints and raises sbatch's error message.
            with redirect_stderr(io.StringIO()), _hide_allocation_variables():
                jobs = executor.submit_array(
                    [SlurmArrayTask(list(task), config.cpus, sys.path[:]) for task in tasks]
                )
        except submitit.core.utils.FailedJobError as error:
            shutil.rmtree(directory)
            raise InputError(f"SLURM rejected the job: {' '.join(str(error).split())}") from None
        for run in failed_runs:
            # An earlier failure would be mistaken for the result of this attempt.
            with suppress(Timeout), FileLock(run.directory.lock, timeout=0):
                if not run.directory.read_finished_result():
                    run.directory.result.unlink(missing_ok=True)
        logger.info(
            "Submitted %s as job %s, in %s. Its logs are in %s.",
            *(format_count(sum(map(len, tasks)), "run"), jobs[0].job_id.partition("_")[0]),
            *(format_count(len(tasks), "task"), directory),
        )
        return directory


@contextmanager
def _hide_allocation_variables() -> Iterator[None]:
    """Unset the variables of an enclosing allocation, which sbatch would export to the new job."""
    from submitit.helpers import clean_env

    client_variables = {
        name: value for name, value in os.environ.items() if name.startswith(CLIENT_VARIABLE_PREFIXES)
    }
    with clean_env():
        os.environ.update(client_variables)
        yield


def _build_lost_result(run: Run, log_directory: Path) -> RunResult:
    message = f"Its SLURM task ended before the run did. The task's log is in {log_directory}."
    return build_result(run, ResourceAllocation("unknown", 0), "failed", error=message)
