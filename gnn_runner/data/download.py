"""Finds raw dataset files in the data directory or downloads them into it, and verifies them."""

import hashlib
import logging
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gnn_runner.errors import InputError
from gnn_runner.storage import get_data_directory, write_atomically

TIMEOUT_SECONDS = 30
MAX_RETRIES, BACKOFF_SECONDS = 4, 1.0
TRANSIENT_STATUS_CODES = (429, 500, 502, 503, 504)
CHUNK_BYTES = 65_536

logger = logging.getLogger(__name__)


class CorruptFileError(InputError):
    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(f"{path} is corrupt: {reason}. Delete it to download it again, or replace it.")


@dataclass(frozen=True)
class RemoteFile:
    """A file at `base_url + name`. `validate` raises ValueError, with the reason, for invalid content."""

    name: str
    base_url: str
    validate: Callable[[bytes], object]


def create_sha256_validator(expected: str) -> Callable[[bytes], None]:
    """Create a `RemoteFile.validate` function that compares the content's SHA-256 with `expected`."""

    def validate(content: bytes) -> None:
        if hashlib.sha256(content).hexdigest() != expected:
            raise ValueError("its SHA-256 is not that of the published file")

    return validate


def read_files(subdirectory: str, files: Sequence[RemoteFile]) -> dict[str, bytes]:
    """Return the verified content of `files` by name, downloading those that `subdirectory` lacks."""
    directory = get_data_directory() / subdirectory
    if _find_missing_files(directory, files):
        _download_missing_files(directory, files)
    contents = {}
    for file in files:
        contents[file.name] = (directory / file.name).read_bytes()
        try:
            file.validate(contents[file.name])
        except ValueError as reason:
            raise CorruptFileError(directory / file.name, reason) from None
    return contents


def _find_missing_files(directory: Path, files: Sequence[RemoteFile]) -> list[RemoteFile]:
    return [file for file in files if not (directory / file.name).exists()]


def _get_url(directory: Path, file: RemoteFile) -> str:
    mirror = os.environ.get("GNN_RUN_MIRROR")
    return f"{mirror.rstrip('/')}/{directory.name}/{file.name}" if mirror else file.base_url + file.name


def _download_missing_files(directory: Path, files: Sequence[RemoteFile]) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".download.lock"):
            # Another process may have fetched them while this one waited for the lock.
            if missing := _find_missing_files(directory, files):
                logger.info("Downloading %s to %s", ", ".join(file.name for file in missing), directory)
            for file in missing:
                _download_file(directory, file)
    except (OSError, ValueError) as error:
        file_list = "".join(
            f"\n  {file.name}  {_get_url(directory, file)}" for file in _find_missing_files(directory, files)
        )
        raise InputError(
            f"Could not download the data: {_describe_failure(error)}.\n"
            f"Put these files in {directory}, or point GNN_RUN_DATA at a directory that has them in "
            f"{directory.name}/:{file_list}"
        ) from error


def _describe_failure(error: Exception) -> str:
    import requests

    # SSLError is a subclass of ConnectionError.
    if isinstance(error, requests.exceptions.SSLError):
        return (
            f"the TLS connection failed ({error}). If a proxy or mirror has a certificate from a private "
            "authority, set REQUESTS_CA_BUNDLE to that authority's certificate file"
        )
    is_unreachable = isinstance(error, requests.ConnectionError | requests.Timeout)
    return "no connection to the server" if is_unreachable else str(error)


def _download_file(directory: Path, file: RemoteFile) -> None:
    content = _fetch_content(_get_url(directory, file))
    try:
        file.validate(content)
    except ValueError as reason:
        raise ValueError(f"{file.name} is corrupt after the download: {reason}") from None
    write_atomically(directory / file.name, content)


def _fetch_content(url: str) -> bytes:
    """Return the response body, retrying with exponential backoff after a transient server error."""
    import requests
    from requests.adapters import HTTPAdapter, Retry
    from tqdm import tqdm  # type: ignore[import-untyped]

    # Connection and certificate errors are not retried, so that an offline machine fails immediately.
    retry = Retry(
        total=MAX_RETRIES,
        connect=0,
        read=1,
        other=0,
        status_forcelist=TRANSIENT_STATUS_CODES,
        backoff_factor=BACKOFF_SECONDS,
        respect_retry_after_header=False,
        raise_on_status=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        with session.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            byte_count, content = int(response.headers.get("Content-Length", 0)), bytearray()
            is_visible = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
            with tqdm(total=byte_count, unit="B", unit_scale=True, disable=not is_visible) as progress_bar:
                for chunk in response.iter_content(CHUNK_BYTES):
                    content += chunk
                    progress_bar.update(len(chunk))
    return bytes(content)
