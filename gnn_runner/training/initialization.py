"""Initialization of a model from the weights of a finished run, for `trainer.init_from`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from gnn_runner.data.dataset import Dataset
from gnn_runner.errors import InputError
from gnn_runner.nn.heads.base import ReadoutHead
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.initial_weights import read_weights_digest
from gnn_runner.runs.model_metadata import read_model_metadata
from gnn_runner.training.settings import TrainerSettings

# These buffers are fitted on a run's own training labels.
OUTPUT_TRANSFORM_KEYS = ("shift", "scale")


def load_initial_weights(model: nn.Module, dataset: Dataset, settings: TrainerSettings) -> list[str]:
    """Load the weights of `settings.init_from`, if it is set, into `model`. No code of that run is executed.

    Returns:
        Notes on the differences between the data of that run and `dataset`.

    Raises:
        InputError: If the weights do not fit `model`, or if `validate_source_data` rejects `dataset`.
    """
    if settings.init_from is None:
        return []
    source = RunDirectory(Path(settings.init_from))
    digest = read_weights_digest(source)
    if settings.init_digest not in (None, digest):
        raise InputError(f"{source.weights} changed after this command started. Repeat the command.")
    notes = validate_source_data(source, dataset)
    weights, state = safetensors.torch.load_file(source.weights), model.state_dict(keep_vars=True)
    for name, module in model.named_modules():
        if isinstance(module, ReadoutHead):
            keys = (f"{name}.{key}".removeprefix(".") for key in OUTPUT_TRANSFORM_KEYS)
            weights |= {key: state[key] for key in keys}
    _validate_shapes(source, weights, state)
    model.load_state_dict(weights)
    return notes


def validate_source_data(source: RunDirectory, dataset: Dataset) -> list[str]:
    """Raise `InputError` if `source` split the same labels differently or has other input columns.

    Returns:
        Notes on the differences that are allowed.
    """
    metadata, result = read_model_metadata(source.model), source.read_finished_result()
    assert result, "`read_weights_digest` has checked that the run is finished."
    digests, notes = dataset.compute_label_digests(), []
    if result.digests["labels"] != digests["labels"]:
        notes.append(
            "trainer.init_from was trained on other labels. If its training or validation rows are among "
            "this run's validation or test rows, the scores are too high."
        )
    elif result.digests["split"] != digests["split"]:
        hint = "" if result.split_seed is None else f", which has dataset.split_seed={result.split_seed}"
        raise InputError(
            f"trainer.init_from={source.path} was trained on another split of the same labels, which can "
            f"include this run's validation and test labels. Use the split of that run{hint}."
        )
    source_columns, columns = map(_list_input_columns, (metadata["preprocessing"], dataset.preprocessing))
    if source_columns and columns and source_columns != columns:
        raise InputError(
            f"trainer.init_from={source.path} has other input columns: {', '.join(source_columns)}. This run "
            f"has {', '.join(columns)}. Their names, types and order must be equal."
        )
    if metadata["preprocessing"] != dataset.preprocessing:
        notes.append(
            "The preprocessing differs from that of trainer.init_from. Statistics and the order of "
            "categories are fitted on this run's training rows."
        )
    if (metadata["task"], metadata["classes"]) != (dataset.task, list(dataset.classes)):
        notes.append("The task or the class names differ from those of trainer.init_from.")
    return notes


def _list_input_columns(preprocessing: Mapping[str, Any]) -> list[str]:
    """List the feature columns of tables or molecules in input order. Other datasets have none."""
    schema, molecule_columns = preprocessing.get("table", {}), preprocessing.get("columns") or {}
    features_by_table = {table: schema.get(f"{table}_features", ()) for table in ("node", "edge")}
    features_by_table["molecule"] = molecule_columns.get("features", ())
    descriptor_count = len(preprocessing.get("descriptors", {}).get("quantiles", ()))
    return [f"{descriptor_count} descriptors"] * bool(descriptor_count) + [
        f"{feature['name']} ({table} {feature['kind']})"
        for table, features in features_by_table.items()
        for feature in features
    ]


def _validate_shapes(
    source: RunDirectory, weights: Mapping[str, Tensor], state: Mapping[str, Tensor]
) -> None:
    differences = [f"this model has no {name}" for name in weights if name not in state]
    for name, tensor in state.items():
        if name not in weights:
            differences.append(f"that run has no {name}")
        elif not nn.parameter.is_lazy(tensor) and weights[name].shape != tensor.shape:
            differences.append(
                f"{name} has shape {list(weights[name].shape)} in that run "
                f"and {list(tensor.shape)} in this model"
            )
    if differences:
        remainder = f", and {len(differences) - 1} more tensors differ" if len(differences) > 2 else ""
        raise InputError(
            f"trainer.init_from={source.path} does not fit this model: {differences[0]}{remainder}. The "
            f"feature and class counts must be equal, and the model and readout sizes as in {source.config}."
        )
