"""Determines which runs are waiting in SLURM's queue or in that of a live command."""

import getpass
import os
import subprocess
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from gnn_runner.errors import InputError
from gnn_runner.runs.directory import FORMAT, RunDirectory, is_locked, read_json, write_json

SLURM_DIRECTORY_NAME = "slurm"
JOB_PREFIX = "gnn-run-"
_QUEUE_FILE_PREFIX = ".queue-"
# The number of levels from the output directory to a run directory, and to the directory of a trial's run.
_RUN_DEPTH, _TRIAL_DEPTH = 4, 8


def get_run_key(directory: RunDirectory) -> str:
    """Return the text that identifies `directory` in a queue."""
    return str(directory.path.resolve())


@contextmanager
def register_queued_runs(directories: Iterable[RunDirectory]) -> Iterator[None]:
    """Mark the existing ones of `directories` as queued, until this context or this process ends."""
    keys_by_output_directory = defaultdict(list)
    for directory in directories:
        if directory.path.exists():
            keys_by_output_directory[directory.path.parents[_RUN_DEPTH - 1]].append(get_run_key(directory))
    with ExitStack() as stack:
        for output_directory, keys in keys_by_output_directory.items():
            path = output_directory / f"{_QUEUE_FILE_PREFIX}{uuid.uuid4().hex}.json"
            for file in (path, path.with_suffix(".lock")):
                stack.callback(file.unlink, missing_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
            write_json(path, {"format": FORMAT, "runs": keys})
        yield


def find_queued_runs(directories: Iterable[RunDirectory]) -> set[RunDirectory]:
    """Return those of `directories` that a live command or a SLURM task is going to execute.

    If `squeue` fails, every run that was ever submitted counts as queued.
    """
    keys = {directory: get_run_key(directory) for directory in directories}
    paths = (path for directory, key in keys.items() for path in (directory.path.absolute(), Path(key)))
    output_directories = {
        path.parents[depth - 1]
        for path in paths
        for depth in (_RUN_DEPTH, _TRIAL_DEPTH)
        if depth <= len(path.parents)
    }
    queued_keys = {key for directory in output_directories for key in _read_queued_keys(directory)}
    return {directory for directory, key in keys.items() if key in queued_keys}


def query_slurm_queue(slurm_directory: Path) -> dict[str, Path]:
    """Return the array directory of each run whose task is pending or running, by run key."""
    command = ["squeue", "--noheader", "--array", "--all", f"--user={getpass.getuser()}", "--format=%K %j"]
    # The user's SQUEUE_* defaults could hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    if process.returncode:
        raise InputError(f"squeue failed: {process.stderr.strip()}")
    indices: dict[str, list[int]] = {}
    for index, _, name in (line.strip().partition(" ") for line in process.stdout.splitlines()):
        # A job of one task is not an array, and has no index.
        indices.setdefault(name, []).append(int(index) if index.isdigit() else 0)
    queued: dict[str, Path] = {}
    for name, task_indices in indices.items():
        if name.startswith(JOB_PREFIX) and (tasks_path := slurm_directory / name / "tasks.json").exists():
            tasks = read_json(tasks_path)["tasks"]
            queued |= {key: tasks_path.parent for task_index in task_indices for key in tasks[task_index]}
    return queued


def _read_queued_keys(output_directory: Path) -> Iterator[str]:
    for path in output_directory.glob(f"{_QUEUE_FILE_PREFIX}*.json"):
        # The command may end and delete the file at any time.
        with suppress(InputError):
            yield from read_json(path)["runs"] if is_locked(path.with_suffix(".lock")) else ()
    slurm_directory = output_directory / SLURM_DIRECTORY_NAME
    if task_files := list(slurm_directory.glob(f"{JOB_PREFIX}*/tasks.json")):
        try:
            yield from query_slurm_queue(slurm_directory)
        except (InputError, OSError):
            yield from (key for path in task_files for task in read_json(path)["tasks"] for key in task)
