"""Deletes the files that gnn-run wrote in a run directory, and no others."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from gnn_runner.errors import InputError
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.model_metadata import read_model_metadata
from gnn_runner.runs.reader import RunRecord

_GROUP_NAME = r"[0-9a-f]{12}-[0-9a-f]{8}"
# Matches the paths, relative to a run directory, that `RunDirectory` has no property for.
_GENERATED_PATH = re.compile(
    rf"checkpoint-{_GROUP_NAME}"
    r"|((name|tags)=[^/]*/)?events\.out\.tfevents\.\d+"
    r"|tables/(split\.npz|\w+(-[0-9a-f]{16}){1,2}\.parquet|\.\w+\.partial)"
    r"|(.*/)?\.[^/]+\.[0-9a-f]{32}\.partial"
)
# The group, model and dataset directories.
_PARENT_COUNT = 3


def is_own_directory(record: RunRecord) -> bool:
    """Return whether gnn-run created the directory. Other programs also write config.yaml and run.log."""
    return bool(record.result) or _has_standard_path(record)


def find_run_files(directory: RunDirectory) -> tuple[list[Path], list[Path]]:
    """Return the files in `directory` that gnn-run wrote, and all others, including symbolic links."""
    named_files = {
        *(directory.result, directory.config, directory.log, directory.lock, directory.history),
        *(
            directory.checkpoint,
            directory.model,
            directory.weights,
            directory.trees,
            directory.diagnostics,
            directory.validation,
        ),
        *_read_source_paths(directory),
    }
    own_files: list[Path] = []
    other_files: list[Path] = []
    # `walk` lists a link to a directory as a file, and does not enter it.
    for parent, _, names in directory.path.walk():
        for path in (parent / name for name in names):
            is_bytecode = parent.name == "__pycache__" and path.suffix == ".pyc"
            source = parent.parent / f"{path.name.partition('.')[0]}.py" if is_bytecode else path
            is_own = source in named_files or _GENERATED_PATH.fullmatch(
                path.relative_to(directory.path).as_posix()
            )
            (own_files if is_own and not path.is_symlink() else other_files).append(path)
    return own_files, other_files


def remove_run(record: RunRecord, root: Path) -> bool:
    """Delete the run's own files, and the directories below `root` that this leaves empty.

    Returns:
        False if nothing was deleted, because the run has started or ended since `record` was read.
    """
    directory = record.directory
    try:
        with FileLock(directory.lock, timeout=0):
            if directory.read_result() != record.result:
                return False
            own_files, _ = find_run_files(directory)
            # With this order, an interrupted removal leaves an interrupted run, which can be removed again.
            order = {
                directory.result: -1,
                directory.model: 1,
                directory.config: 2,
                directory.log: 3,
                directory.lock: 4,
            }
            for path in sorted(own_files, key=lambda path: order.get(path, 0)):
                path.unlink()
    except Timeout:
        return False
    subdirectories = {
        parent for path in own_files for parent in path.parents if directory.path in parent.parents
    }
    parents = directory.path.parents[:_PARENT_COUNT] if _has_standard_path(record) else ()
    for path in [
        *sorted(subdirectories, reverse=True),
        directory.path,
        *(path for path in parents if root in path.parents),
    ]:
        with suppress(OSError):
            path.rmdir()
    return True


def _has_standard_path(record: RunRecord) -> bool:
    path = record.directory.path.resolve()
    return path.name == f"seed-{record.seed}" and bool(re.fullmatch(_GROUP_NAME, path.parent.name))


def _read_source_paths(directory: RunDirectory) -> list[Path]:
    """Return the paths in `code/` that `model.json` lists."""
    with suppress(InputError, LookupError, TypeError):
        return [
            directory.code / PurePosixPath(name) for name in read_model_metadata(directory.model)["sources"]
        ]
    return []
