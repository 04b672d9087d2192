"""Identifies the saved weights that `trainer.init_from` refers to."""

from gnn_runner.errors import InputError
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.model_metadata import read_model_metadata
from gnn_runner.storage import compute_file_digest

DIGEST_LENGTH = 16


def read_weights_digest(source: RunDirectory) -> str:
    """Return the start of the weights' SHA-256. Raise `InputError` unless `source` has valid weights."""
    option = f"trainer.init_from={source.path}"
    if not source.path.is_dir():
        raise InputError(f"{option} is not a directory.")
    if not (result := source.read_finished_result()):
        seed_directory = min(source.path.rglob("seed-*"), default=None)
        hint = f" Select one seed, such as {seed_directory}." if seed_directory else ""
        raise InputError(f"{option} is not the directory of a finished run.{hint}")
    if not source.weights.is_file():
        raise InputError(f"{option}, a run of model={result.model}, has no {source.weights.name}.")
    digest = compute_file_digest(source.weights)
    if read_model_metadata(source.model)["weights_sha256"] not in (None, digest):
        raise InputError(
            f"{source.weights} is corrupt: its checksum differs from that in {source.model.name}."
        )
    return digest[:DIGEST_LENGTH]
