"""Caches parsed arrays on disk, so that raw files are parsed once and processes map one copy."""

import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from gnn_runner.data.download import RemoteFile, read_files
from gnn_runner.storage import (
    atomic_file,
    compute_digest,
    compute_source_digest,
    get_cache_directory,
    write_atomically,
)

Arrays = dict[str, NDArray[Any]]

# Beyond this, the least recently used entries are evicted. A process that has one mapped keeps it.
MAX_CACHE_BYTES = 16e9
CHECKSUM_FILE_NAME = "checksums.json"


def load_cached_arrays(name: str, key_parts: Mapping[str, bytes], parse: Callable[[], Arrays]) -> Arrays:
    """Return the result of `parse`, which is called only if `key_parts` or the parsing code changed.

    The arrays are mapped copy-on-write, so writing to one changes neither the file nor another process.
    """
    key = compute_digest([compute_source_digest("data").encode(), *key_parts.values()])
    entry = get_cache_directory() / "arrays" / f"{name}-{key[:16]}"
    # The entry may be missing or corrupt.
    with suppress(OSError, ValueError):
        return _map_entry(entry)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.parent / f"{name}.lock"):
        with suppress(OSError, ValueError):
            return _map_entry(entry)
        _write_entry(entry, parse())
        arrays = _map_entry(entry)
    _evict_entries(entry)
    return arrays


def _write_entry(entry: Path, arrays: Arrays) -> None:
    # An entry can contain private data.
    entry.mkdir(mode=0o700, exist_ok=True)
    checksums = {}
    for index, (name, array) in enumerate(arrays.items()):
        with atomic_file(path := entry / f"{index}.npy") as file:
            np.save(file, array, allow_pickle=False)
        checksums[name] = _compute_checksum(path, name)
    write_atomically(entry / CHECKSUM_FILE_NAME, json.dumps(checksums).encode())


def _map_entry(entry: Path) -> Arrays:
    arrays, checksums = {}, json.loads((entry / CHECKSUM_FILE_NAME).read_bytes())
    for index, (name, expected) in enumerate(checksums.items()):
        if _compute_checksum(path := entry / f"{index}.npy", name) != expected:
            raise ValueError(f"{path} is corrupt")
        arrays[name] = np.asarray(np.load(path, mmap_mode="c", allow_pickle=False))
    if len(arrays) != len(list(entry.glob("*.npy"))):
        raise ValueError(f"{entry} is corrupt")
    with suppress(OSError):
        os.utime(entry, (time.time(),) * 2)
    return arrays


def _compute_checksum(path: Path, name: str) -> int:
    return zlib.crc32(np.memmap(path, mode="r").data, zlib.crc32(name.encode()))


def _evict_entries(newest: Path) -> None:
    # Another process may be doing the same.
    with suppress(OSError):
        entries = [entry for entry in newest.parent.iterdir() if entry.is_dir()]
        byte_count = 0
        for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
            byte_count += sum(file.stat().st_size for file in entry.iterdir())
            if byte_count > MAX_CACHE_BYTES and entry != newest:
                shutil.rmtree(entry)


def load_remote_arrays(
    subdirectory: str, name: str, base_url: str, parse: Callable[[bytes], Arrays], parser_version: str = ""
) -> Arrays:
    """Return the arrays of one remote file. `parse` also verifies it, by raising ValueError."""
    arrays: Arrays = {}

    def validate_content(content: bytes) -> None:
        arrays.update(
            load_cached_arrays(name, {name: content, "": parser_version.encode()}, lambda: parse(content))
        )

    read_files(subdirectory, [RemoteFile(name, base_url, validate_content)])
    return arrays


def compute_arrays_digest(arrays: Arrays) -> str:
    """Return a digest of the content of `arrays`."""
    return compute_digest(arrays[name].tobytes() for name in sorted(arrays))
