"""The files of one seed's run. `docs/run-directories.md` describes them."""

import json
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import ValidationError

from gnn_runner.errors import InputError
from gnn_runner.runs.result import RunResult
from gnn_runner.storage import write_atomically

FORMAT = 1
# A sibling of the dataset directories in the output directory.
SEARCH_DIRECTORY_NAME = "searches"


@dataclass(frozen=True)
class RunDirectory:
    """The paths of the files in the run directory at `path`, which need not exist."""

    path: Path

    @property
    def name(self) -> str:
        """The path relative to the output directory."""
        return "/".join(self.path.parts[-4:])

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def log(self) -> Path:
        return self.path / "run.log"

    @property
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    @property
    def model(self) -> Path:
        return self.path / "model.json"

    @property
    def weights(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def trees(self) -> Path:
        return self.path / "trees.npz"

    @property
    def diagnostics(self) -> Path:
        return self.path / "portrait.npz"

    @property
    def validation(self) -> Path:
        return self.path / "validation.npz"

    @property
    def tables(self) -> Path:
        return self.path / "tables"

    @property
    def code(self) -> Path:
        return self.path / "code"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    def read_config(self) -> dict[str, Any]:
        """Return the content of `config.yaml`, without escapes. Raise `InputError` if it is corrupt."""
        with suppress(yaml.YAMLError, ValueError):
            config = yaml.load(self.config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            if isinstance(config, dict):
                return _unescape_interpolations(config)
        raise create_corrupt_file_error(self.config)

    def read_result(self) -> RunResult | None:
        """Return the stored result, or None if there is none. Raise `InputError` if it is corrupt."""
        path = self.result
        try:
            content = path.read_bytes()
        except OSError as error:
            if isinstance(error, FileNotFoundError) or not path.exists():
                return None
            raise
        return _parse_result(content, path).model_copy(update={"directory": self.path})

    def read_finished_result(self) -> RunResult | None:
        """Return the stored result if its status is done, and None for a failed or unfinished run."""
        result = self.read_result()
        return result if result and result.status == "done" else None

    def write_result(self, result: RunResult) -> None:
        """Write `result` to `result.json` atomically."""
        write_json(self.result, result.to_dict())

    def update_result(self, **fields: Any) -> RunResult:
        """Replace `fields` in `result.json`, and return the new result. A field that is None is removed."""
        content = {
            key: value
            for key, value in (read_json(self.result) | fields).items()
            if value is not None or key not in fields
        }
        write_json(self.result, content)
        return _parse_result(self.result.read_bytes(), self.result).model_copy(
            update={"directory": self.path}
        )

    def append_log(self, message: str) -> None:
        """Append `message` to `run.log`, with the current time."""
        with self.log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(f"{datetime.now():%F %T} {message}", file=file)

    def is_running(self) -> bool:
        """Return whether a live process holds the directory's lock."""
        return is_locked(self.lock)


def is_locked(path: Path) -> bool:
    """Return whether a live process holds the lock file at `path`, without creating that file."""
    try:
        if path.exists():
            with FileLock(path, timeout=0):
                pass
    except OSError as error:
        # Any other error means that the directory is not writable, so no run is using it.
        return isinstance(error, Timeout)
    return False


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    write_atomically(path, json.dumps(content, indent=2).encode() + b"\n")


def read_json(path: Path, latest_format: int = FORMAT) -> dict[str, Any]:
    """Read a JSON file of a run directory, whose `format` must be between 1 and `latest_format`."""
    try:
        return _parse_json(path.read_bytes(), path, latest_format)
    except FileNotFoundError:
        raise InputError(
            f"{path} does not exist. Is {path.parent} the directory of a finished run?"
        ) from None


def read_arrays(path: Path, *names: str) -> dict[str, NDArray[Any]]:
    """Read the arrays called `names` from the `.npz` file at `path`, or all of them if `names` is empty."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: archive[name] for name in names or archive}
    # zipfile reports a corrupt header as encryption or an unsupported version, which are RuntimeErrors.
    except (ValueError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise create_corrupt_file_error(path) from None


def create_corrupt_file_error(path: Path) -> InputError:
    """Return the error for a file of a run directory that cannot be parsed."""
    return InputError(f"{path} is corrupt. Delete its directory to compute that run again.")


def _unescape_interpolations(value: Any) -> Any:
    """Invert the escaping of `${` by `serialize_config` in the nested `value`."""
    if isinstance(value, dict):
        return {key: _unescape_interpolations(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_unescape_interpolations, value))
    return value.replace("\\${", "${") if isinstance(value, str) else value


def _parse_json(content: bytes, path: Path, latest_format: int = FORMAT) -> dict[str, Any]:
    try:
        fields = json.loads(content)
        file_format = fields["format"]
    except (ValueError, LookupError, TypeError):
        raise create_corrupt_file_error(path) from None
    if file_format not in range(1, latest_format + 1):
        raise InputError(
            f"{path} has format {file_format}, and this release reads up to format {latest_format}."
        )
    return fields


def _parse_result(content: bytes, path: Path) -> RunResult:
    # Unknown keys are ignored, because a later release may add keys without changing the format.
    with suppress(ValidationError):
        result = RunResult.model_validate_json(content, extra="ignore")
        if "format" in result.model_fields_set:
            return result
    # The slower standard parser identifies a later format, and accepts the surrogates of non-UTF-8 paths.
    try:
        return RunResult.model_validate(_parse_json(content, path), extra="ignore")
    except ValidationError:
        raise create_corrupt_file_error(path) from None
