"""A fitted tree ensemble, and its files in a run directory."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.runs.directory import RunDirectory, create_corrupt_file_error, read_arrays
from gnn_runner.storage import atomic_file, compute_file_digest
from gnn_runner.tasks import Task, get_task_class
from gnn_runner.training.tree_arrays import TreeArrays
from gnn_runner.training.tree_features import FeatureSpec


class _TreeMetadata(BaseModel, extra="forbid", defer_build=True):
    """The value of `trees` in `model.json`. `group_count` is the number of `TreeArrays`."""

    sha256: str
    features: FeatureSpec
    feature_count: int
    group_count: int
    is_averaged: bool


@dataclass(frozen=True, eq=False)
class TreeModel:
    """Maps a graph to the outputs that a network would return: logits, or regression values.

    Attributes:
        features: Builds the `feature_count` input columns of the trees.
        groups: The trees, grouped by their output columns.
        is_averaged: The mean of the leaf values is a prediction, as in a forest. Otherwise their sum is an
            output.
    """

    features: FeatureSpec
    feature_count: int
    groups: list[TreeArrays]
    is_averaged: bool
    task_class: type[Task]
    out_channels: int

    def __call__(self, graph: Data, indices: Tensor | None = None) -> Tensor:
        """Compute `[len(indices), out_channels]` for the nodes, graphs or rows `indices`, by default all."""
        try:
            x = self.features.build_matrix(graph, indices)
        except (AttributeError, IndexError, RuntimeError, ValueError) as error:
            raise InputError(f"The graph lacks an input of the saved trees: {error}") from error
        return self.compute_outputs(x)

    def compute_outputs(self, x: Tensor) -> Tensor:
        """Compute `[row_count, out_channels]` from the features `[row_count, feature_count]`."""
        if x.shape[1] != self.feature_count:
            raise InputError(f"The trees require {self.feature_count} features, but got {x.shape[1]}.")
        outputs = torch.zeros(len(x), self.out_channels)
        for group in self.groups:
            divisor = len(group.roots) if self.is_averaged else 1
            outputs[:, group.columns.tolist()] = (group.compute_sums(x) / divisor).float()
        return self.task_class.invert_predictions(outputs) if self.is_averaged else outputs

    def save(self, directory: RunDirectory) -> dict[str, Any]:
        """Write `trees.npz`, and return the value of `trees` for `model.json`."""
        arrays = {
            f"{name}_{index}": array
            for index, group in enumerate(self.groups)
            for name, array in group._asdict().items()
        }
        with atomic_file(directory.trees) as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
        return _TreeMetadata(
            sha256=compute_file_digest(directory.trees),
            features=self.features,
            feature_count=self.feature_count,
            group_count=len(self.groups),
            is_averaged=self.is_averaged,
        ).model_dump(mode="json")

    @classmethod
    def load(cls, directory: RunDirectory, model_metadata: dict[str, Any]) -> Self:
        """Read and validate the trees of `directory`, whose `model.json` contains `model_metadata`."""
        try:
            metadata = _TreeMetadata.model_validate(model_metadata["trees"])
        except ValidationError:
            raise create_corrupt_file_error(directory.model) from None
        path, out_channels, groups = directory.trees, len(model_metadata["classes"]), []
        try:
            if compute_file_digest(path) != metadata.sha256:
                raise InputError(
                    f"{path} is corrupt: its checksum differs from that in {directory.model.name}."
                )
        except OSError as error:
            raise InputError(f"{path} cannot be loaded: {error.strerror}.") from None
        for index in range(metadata.group_count):
            group = TreeArrays(
                *read_arrays(path, *(f"{name}_{index}" for name in TreeArrays._fields)).values()
            )
            try:
                group.validate(metadata.feature_count, out_channels)
            except ValueError as error:
                raise InputError(f"{path} is corrupt: {error}.") from None
            groups.append(group)
        task_class = get_task_class(model_metadata["task"])
        return cls(
            metadata.features, metadata.feature_count, groups, metadata.is_averaged, task_class, out_channels
        )
