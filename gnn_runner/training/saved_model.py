"""Saving and loading of a run's weights or trees, with the metadata that rebuilds the model."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import safetensors.torch
from torch import nn

from gnn_runner.data.dataset import Dataset
from gnn_runner.errors import InputError
from gnn_runner.nn.builder import BUILT_IN_NETWORKS, build_model
from gnn_runner.runs.directory import RunDirectory, write_json
from gnn_runner.runs.model_metadata import MODEL_FORMAT, read_model_metadata
from gnn_runner.storage import compute_file_digest, write_atomically
from gnn_runner.training.checkpoint import serialize_tensors
from gnn_runner.training.tree_model import TreeModel

# Resolves only to a class or factory that the caller has passed to the Python API in this process.
IN_MEMORY_MODEL_PATTERN = r"gnn_runner\.experiments\.in_memory\.model_[0-9a-f]+"


@dataclass(frozen=True)
class ModelSpec:
    """Specifies a model in plain values.

    Attributes:
        network: A key of `BUILT_IN_NETWORKS`, or the import path of a custom class.
        arguments: The constructor arguments, including the channel counts.
        symmetrize: Whether reversed edges are added to a directed input graph.
        pooling: For graph labels, the arguments of `GraphHead` other than the encoder and its width.
        rows: For labels on table rows, the same for `TableHead`.
        links: For link prediction, the same for `LinkHead`.
        member_count: If above 1, the model is an `Ensemble` of that many.
        sources: The source files of a custom model, by path relative to their import root.
    """

    network: str
    arguments: dict[str, Any]
    symmetrize: bool
    pooling: dict[str, Any] | None = None
    rows: dict[str, Any] | None = None
    links: dict[str, Any] | None = None
    member_count: int = 1
    sources: Mapping[str, bytes] = field(default_factory=dict)

    def build(self) -> nn.Module:
        """Build the model with newly initialized weights."""
        return build_model(
            self.network, self.arguments, self.pooling, self.rows, self.links, self.member_count
        )


def save_model(
    directory: RunDirectory,
    spec: ModelSpec,
    model: nn.Module,
    dataset: Dataset,
    loader_record: dict[str, Any],
) -> None:
    """Write `model.safetensors`, `model.json` and the sources of a custom model to `directory`.

    `loader_record` has the `name` and `arguments` with which `dataset` can be loaded again.
    """
    for name, content in spec.sources.items():
        write_atomically(directory.code / name, content)
    write_atomically(directory.weights, serialize_tensors(model.state_dict()))
    model_fields = {
        "weights_sha256": compute_file_digest(directory.weights),
        "network": spec.network,
        "arguments": spec.arguments,
        "symmetrize": spec.symmetrize,
        "pooling": spec.pooling,
        "rows": spec.rows,
        "links": spec.links,
        "member_count": spec.member_count,
        "sources": list(spec.sources),
    }
    write_model_metadata(directory, model_fields, dataset, loader_record)


def write_model_metadata(
    directory: RunDirectory, model_fields: dict[str, Any], dataset: Dataset, loader_record: dict[str, Any]
) -> None:
    """Write `model.json`: `model_fields`, and the keys that describe the model's inputs and outputs."""
    # Input paths can be private, and prediction reads the archived tables instead.
    path_keys = {file.name.partition(".")[0] for file in dataset.files}
    arguments = {key: value for key, value in loader_record["arguments"].items() if key not in path_keys}
    metadata = {
        "format": MODEL_FORMAT,
        **model_fields,
        "task": dataset.task,
        "classes": dataset.classes,
        "negative_class": dataset.negative_class,
        "preprocessing": dataset.preprocessing,
        "dataset": loader_record | {"arguments": arguments, "fingerprint": dataset.fingerprint},
        "files": {file.name: file.digest for file in dataset.files},
    }
    write_json(directory.model, metadata)


def load_model(run: str | Path, *, trust_code: bool = False) -> nn.Module | TreeModel:
    """Load a trained model on the CPU: a network in evaluation mode, or a tree ensemble.

    Args:
        run: The run directory of one seed.
        trust_code: Whether a custom model may be built, which runs the copy of its code in `run`.
    """
    directory = RunDirectory(Path(run))
    if (result := directory.read_finished_result()) and not (result.epochs or directory.model.exists()):
        if result.level == "link":
            raise InputError(f"model={result.model} is for comparison only, and is not saved.")
        raise InputError(
            f"{directory.path} has no saved model: earlier releases did not save model={result.model}. "
            "Repeat the training command."
        )
    metadata = read_model_metadata(directory.model)
    if "trees" in metadata:
        return TreeModel.load(directory, metadata)
    keys = "network", "arguments", "symmetrize", "pooling", "rows", "links", "member_count"
    spec = ModelSpec(*(metadata[key] for key in keys))
    if _requires_trust(spec) and not trust_code:
        name = (
            spec.arguments.get("conv") if spec.network.endswith(".build_with_custom_conv") else spec.network
        )
        raise InputError(
            f"{directory.model} names {name}, which is not built in. Loading it runs that code, "
            f"from {directory.code} if it is there. Set trust_code=true if you trust it."
        )
    packages = {PurePath(name).parts[0].removesuffix(".py") for name in metadata["sources"]}
    with _import_packages_from(directory.code, packages if trust_code else set()):
        model = spec.build()
    try:
        if metadata["weights_sha256"] not in (None, compute_file_digest(directory.weights)):
            raise InputError(
                f"{directory.weights} is corrupt: its checksum differs from that in {directory.model.name}."
            )
        model.load_state_dict(safetensors.torch.load_file(directory.weights))
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"{directory.weights} cannot be loaded: {error}") from error
    return model.eval()


def _requires_trust(spec: ModelSpec) -> bool:
    """Return whether building `spec` can run code that the run directory selects."""
    if re.fullmatch(IN_MEMORY_MODEL_PATTERN, spec.network):
        # Hydra instantiates a `_target_` that is nested in the arguments.
        return "_target_" in json.dumps(spec.arguments)
    return spec.network not in BUILT_IN_NETWORKS


@contextmanager
def _import_packages_from(directory: Path, packages: set[str]) -> Iterator[None]:
    """Import `packages` from `directory`, even if other versions of them are already imported."""

    def pop_modules() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] in packages}

    original_path, original_modules = sys.path[:], pop_modules()
    if packages:
        sys.path.insert(0, str(directory.absolute()))
    try:
        yield
    finally:
        pop_modules()
        sys.modules.update(original_modules)
        sys.path[:] = original_path
