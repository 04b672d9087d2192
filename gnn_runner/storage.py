"""The data and cache directories, atomic writes, and digests."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import platformdirs

PACKAGE_DIRECTORY = Path(__file__).parent


def get_data_directory() -> Path:
    """Return the directory of raw dataset files, which is written to only by downloads."""
    return _get_directory("GNN_RUN_DATA", "data")


def get_cache_directory() -> Path:
    """Return the directory of derived files, which is safe to delete."""
    return _get_directory("GNN_RUN_CACHE", "cache")


def _get_directory(variable: str, default_name: str) -> Path:
    directory = os.environ.get(variable) or platformdirs.user_cache_path("gnn-run") / default_name
    return Path(directory).expanduser().absolute()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block raises no exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial_path
        with partial_path.open("rb+") as file:
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that atomically replaces `path` if the block raises no exception."""
    with atomic_path(path) as partial_path, partial_path.open("wb") as file:
        yield file


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, so that readers see either the old content or all of the new."""
    with atomic_file(path) as file:
        file.write(content)


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files of killed writers. No process may be writing in `directory`."""
    for partial_path in directory.rglob(".*.partial"):
        partial_path.unlink()


def compute_digest(parts: Iterable[bytes | memoryview]) -> str:
    """Return a SHA-256 of `parts` that also depends on the boundaries between them."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def compute_source_digest(*subpackages: str) -> str:
    """Return a digest of the Python files in `subpackages`, cached for the lifetime of the process."""
    files = (file for name in subpackages for file in sorted((PACKAGE_DIRECTORY / name).rglob("[!.]*.py")))
    return compute_digest(file.read_bytes() for file in files)
