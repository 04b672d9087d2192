"""The guard through which every file that the user names as an output is written.

An existing file is replaced only if it is an unchanged output of gnn-run, or with `overwrite=true`.
The cache has one digest for each path written, so deleting the cache only makes the guard stricter.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gnn_runner.errors import InputError
from gnn_runner.storage import atomic_path, compute_file_digest, get_cache_directory, write_atomically


@dataclass(frozen=True)
class OutputFile:
    """A destination. `key` is the option that named `path`."""

    key: str
    path: Path
    overwrite: bool = False

    def validate(self, input_paths: Iterable[Path] = (), input_digests: Collection[str] = ()) -> None:
        """Raise `InputError` if writing could lose data. An input is protected even with `overwrite`."""
        path, option = self.path, f"{self.key}={self.path}"
        if file := next((parent for parent in path.parents if parent.is_file()), None):
            raise InputError(f"{option} cannot be written, because {file} is a file.")
        if not path.exists():
            return
        if not path.is_file():
            raise InputError(f"{option} is a {'directory' if path.is_dir() else 'special file'}.")
        digest = compute_file_digest(path)
        if digest in input_digests or any(map(path.samefile, input_paths)):
            raise InputError(f"{option} is an input, and would be overwritten.")
        is_earlier_output = self._record_path.exists() and self._record_path.read_bytes() == digest.encode()
        if path.stat().st_size and not (is_earlier_output or self.overwrite):
            raise InputError(
                f"{option} exists and would be overwritten, and it is not an unchanged output of gnn-run. "
                "Choose another name, or set overwrite=true."
            )

    @contextmanager
    def open_path(self) -> Iterator[Path]:
        """Yield a temporary path, which then replaces the destination and takes over its permissions."""
        # A command can train for hours after the first validation.
        self.validate()
        destination = self.path.resolve()
        with atomic_path(destination) as partial:
            yield partial
            digest = compute_file_digest(partial)
            if destination.exists():
                partial.chmod(destination.stat().st_mode & 0o777 | 0o600)
        with suppress(OSError):
            write_atomically(self._record_path, digest.encode())

    @property
    def _record_path(self) -> Path:
        return (
            get_cache_directory() / "outputs" / hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()
        )
