"""Resolves the path of a table to its files: one file, a directory of parts, or a glob pattern."""

import glob
import hashlib
import stat
from dataclasses import dataclass
from pathlib import Path

from gnn_runner.errors import InputError
from gnn_runner.storage import compute_file_digest

MAX_BYTES = 20 * 10**9
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class SourceFiles:
    """The files of one table, in reading order.

    Attributes:
        name: The path as the user typed it.
        sheet: The worksheet named by `FILE#SHEET`.
    """

    name: str
    paths: tuple[Path, ...]
    sheet: str | None = None

    @property
    def suffix(self) -> str:
        return _get_format_suffix(self.paths[0])

    def compute_digest(self) -> str:
        """Return the SHA-256 of a single file, or a digest of all parts and the sheet name."""
        parts = [*map(compute_file_digest, self.paths), *filter(None, [self.sheet])]
        return parts[0] if len(parts) == 1 else hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def is_world_readable(self) -> bool:
        """Return whether every user can read every file, given the modes of its parent directories too."""
        return all(
            path.stat().st_mode & stat.S_IROTH
            and all(parent.stat().st_mode & stat.S_IXOTH for parent in path.resolve().parents)
            for path in self.paths
        )


def find_source_files(key: str, name: str) -> SourceFiles:
    """Resolve `name`, the value of the option `key`, and validate the total size and the formats."""
    files = match_files(name)
    if not files.paths:
        raise InputError(f"{key}={name} is not a file, a directory of files or a pattern that matches any.")
    if sum(path.stat().st_size for path in files.paths) > MAX_BYTES:
        raise InputError(f"{name} is larger than {MAX_BYTES // 10**9} GB, which is the limit.")
    if other := next((path for path in files.paths if _get_format_suffix(path) != files.suffix), None):
        raise InputError(
            f"{key}={name} has files of different types: {files.paths[0].name} and {other.name}. "
            "Select the parts with a pattern, such as 'parts/*.csv'."
        )
    return files


def match_files(name: str) -> SourceFiles:
    """Return the files that `name` refers to, which may be none."""
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return SourceFiles(name, (path,))
    workbook_name, _, sheet = str(path).rpartition("#")
    if workbook_name.lower().endswith(WORKBOOK_SUFFIXES) and Path(workbook_name).is_file():
        return SourceFiles(name, (Path(workbook_name),), sheet)
    candidates = path.iterdir() if path.is_dir() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    # Spark writes _SUCCESS and .crc files beside the parts.
    parts = (part for part in candidates if part.is_file() and not part.name.startswith((".", "_")))
    return SourceFiles(name, tuple(sorted(parts)))


def _get_format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
