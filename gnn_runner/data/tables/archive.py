"""The copy of the input columns that a run keeps, so that it can score them when the files are gone."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.delimited import TextOptions
from gnn_runner.data.tables.files import SourceFiles
from gnn_runner.data.tables.source import SourceTable, open_database
from gnn_runner.errors import InputError
from gnn_runner.storage import atomic_file, atomic_path, compute_digest, compute_file_digest

SPLIT_FILE_NAME = "split.npz"
# Format 1 has no checksum in the name.
_CHECKSUM = re.compile(r"-[0-9a-f]{16}-([0-9a-f]{16})\.parquet$")


@dataclass(frozen=True, eq=False)
class TableFile:
    """One of a dataset's tables.

    Attributes:
        name: The option under `dataset.` that gave it.
        columns: Those to keep.
        split_by_row: For the labelled table, the index in `SPLITS` or -1, by row number.
    """

    name: str
    source_files: SourceFiles
    digest: str
    options: TextOptions
    columns: Sequence[str]
    split_by_row: NDArray[np.int8] | None = None

    @classmethod
    def from_table(
        cls, table: SourceTable, columns: Sequence[str], split: NDArray[np.int64] | None = None
    ) -> "TableFile":
        """`split` begins with one entry for each row of `table`."""
        split_by_row = None
        if split is not None:
            split_by_row = np.full(table.rows.max() + 1, -1, np.int8)
            split_by_row[table.rows] = split[: len(table)]
        name, columns = table.key.removeprefix("dataset."), list(dict.fromkeys(columns))
        return cls(name, table.source_files, table.digest, table.options, columns, split_by_row)

    def archive_to(self, directory: Path, other_directories: Iterable[Path]) -> None:
        """Write the copy into `directory`, or hard-link an intact one from `other_directories`.

        Unless every user can read the source files, only the owner can read the copy and `directory`.
        """
        is_private = not self.source_files.is_world_readable()
        directory.mkdir(exist_ok=True)
        if is_private:
            directory.chmod(0o700)
        for earlier_copy in directory.glob(f"{self.name}-*.parquet"):
            earlier_copy.unlink()
        paths = [self._link_copy(directory, other_directories) or self._write_copy(directory)]
        if self.split_by_row is not None:
            paths.append(directory / SPLIT_FILE_NAME)
            with atomic_file(paths[-1]) as file:
                np.savez_compressed(file, split=self.split_by_row)
        for path in paths if is_private else ():
            path.chmod(0o600)

    @property
    def _stem(self) -> str:
        options = self.options
        parts = [self.digest, options.encoding, options.separator or "", *options.column_names, ""]
        return f"{self.name}-{compute_digest(part.encode() for part in [*parts, *self.columns])[:16]}"

    def _link_copy(self, directory: Path, other_directories: Iterable[Path]) -> Path | None:
        for candidate in (path for other in other_directories for path in other.glob(f"{self._stem}-*")):
            with suppress(OSError):
                if candidate.stat().st_uid == os.getuid() and is_intact_copy(candidate):
                    os.link(candidate, directory / candidate.name)
                    return directory / candidate.name
        return None

    def _write_copy(self, directory: Path) -> Path:
        files, unverified = self.source_files, directory / f".{self.name}.partial"
        with open_database() as connection, atomic_path(unverified) as partial:
            table = SourceTable(connection, f"dataset.{self.name}", files.name, self.options)
            if table.digest != self.digest:
                raise InputError(f"{files.name} changed after this command started. Repeat the command.")
            table.copy_to(partial, [table.require_column(name, table.key) for name in self.columns])
        return unverified.replace(directory / f"{self._stem}-{compute_file_digest(unverified)[:16]}.parquet")


def is_intact_copy(path: Path) -> bool:
    """Return whether the content of a table's copy has the checksum in its name, if that has one."""
    checksum = _CHECKSUM.search(path.name)
    return not checksum or compute_file_digest(path).startswith(checksum[1])
