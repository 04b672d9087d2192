"""Loading of the trained models in a run directory, or in a directory of seeds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnn_runner.data.dataset import Dataset
from gnn_runner.errors import InputError
from gnn_runner.loaders.base import Loader
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn.ensemble import get_members
from gnn_runner.runs.directory import RunDirectory, read_arrays
from gnn_runner.runs.model_metadata import read_model_metadata
from gnn_runner.runs.result import RunResult
from gnn_runner.tasks import Task, get_task_class
from gnn_runner.tasks.metrics import find_best_threshold
from gnn_runner.training.devices import get_usable_devices
from gnn_runner.training.saved_model import load_model
from gnn_runner.training.tree_model import TreeModel


@dataclass(frozen=True, eq=False)
class SavedRun:
    """Holds a finished run and its model. `metadata` is the content of its `model.json`."""

    directory: RunDirectory
    result: RunResult
    metadata: dict[str, Any]
    saved_model: nn.Module | TreeModel
    device: torch.device

    @property
    def model(self) -> nn.Module:
        """The network. For trees, this raises `InputError`."""
        if isinstance(self.saved_model, TreeModel):
            raise InputError(
                f"model={self.result.model} is a tree ensemble, which has no attention weights or "
                "embeddings. Use a network, such as model=gat."
            )
        return self.saved_model

    @property
    def member_count(self) -> int:
        """The number of networks that `model` averages."""
        return len(get_members(self.model))

    @property
    def task_class(self) -> type[Task]:
        return get_task_class(self.metadata["task"])

    @property
    def predicts_links(self) -> bool:
        return self.result.level == "link"

    @property
    def preprocessing_key(self) -> str:
        """A string that is equal for runs that convert the same files to the same inputs."""
        return json.dumps([self.metadata["preprocessing"], self.metadata["dataset"]], sort_keys=True)

    @property
    def requires_symmetrization(self) -> bool:
        """Whether inputs need reversed edges. An undirected table lists each edge once, so it does."""
        table_schema = self.metadata["preprocessing"].get("table", {})
        return self.metadata["symmetrize"] or not table_schema.get("directed", True)

    def predict(self, dataset: Dataset, indices: Tensor, *, differentiable: bool = False) -> Tensor:
        """Compute probabilities or regression values, `[len(indices), out_channels]`, on the CPU.

        Args:
            dataset: A dataset with one graph.
            indices: The nodes, graphs or table rows to score.
            differentiable: Whether gradients with respect to the features are needed. This disables sparse
                inputs and layerwise inference, which save memory.
        """
        if isinstance(self.saved_model, TreeModel) and not differentiable:
            (graph,) = self._transform_dataset(dataset).graphs
            return self.task_class.compute_predictions(self.saved_model(graph, indices))
        loader = self._create_loader(dataset, sparse_inputs=not differentiable, layerwise=not differentiable)
        batches = loader.iterate_batches(0, indices)
        logits = torch.cat([batch.compute_logits(self.model) for batch in batches]).cpu()
        return self.task_class.compute_predictions(logits)

    def compute_embeddings(self, dataset: Dataset, indices: Tensor) -> Tensor:
        """Compute the last hidden layer, `[len(indices), width]`, on the CPU, for the rows of `predict`."""
        loader, chunks = self._create_loader(dataset), []
        if layerwise_inputs := loader.create_layerwise_inputs(0, indices):
            return loader.head.compute_embeddings(layerwise_inputs).cpu().float()
        # On a subgraph, the order of a hidden layer's rows depends on the encoder.
        loader = self._create_loader(dataset, use_subgraphs=False)
        for batch in loader.iterate_batches(0, indices):
            embeddings = loader.head.compute_embeddings(batch.inputs)
            rows = slice(None) if batch.output_indices is None else batch.output_indices
            chunks.append(embeddings[rows].cpu().float())
        return torch.cat(chunks)

    def _create_loader(self, dataset: Dataset, **options: Any) -> Loader:
        return create_loader(self.model, self._transform_dataset(dataset), self.device, **options)

    def _transform_dataset(self, dataset: Dataset) -> Dataset:
        return dataset.symmetrized if self.requires_symmetrization else dataset


def load_saved_runs(
    path: Path, *, device: str = "auto", trust_code: bool = False
) -> tuple[list[SavedRun], list[str]]:
    """Return the finished runs at or below `path`, which must differ only in seed, and notes on them."""
    if not path.is_dir():
        raise InputError(f"run={path} is not a directory.")
    log_paths = sorted(path.rglob("run.log"))
    directories = [RunDirectory(log_path.parent) for log_path in log_paths] or [RunDirectory(path)]
    finished = {
        directory: result for directory in directories if (result := directory.read_finished_result())
    }
    if not finished:
        raise InputError(f"run={path} has no finished run. Set run to the directory that training printed.")
    group_directories = {result.fingerprints: directory.path.parent for directory, result in finished.items()}
    if len(group_directories) > 1:
        listing = "".join(f"\n  {directory}" for directory in list(group_directories.values())[:10])
        raise InputError(
            f"run={path} has runs of {len(group_directories)} configurations, which are never averaged. "
            f"Set run to one of:{listing}"
        )
    runs_by_seed = {result.seed: (directory, result) for directory, result in finished.items()}
    torch_device, runs = get_usable_devices(device)[0], []
    for _, (directory, result) in sorted(runs_by_seed.items()):
        model = load_model(directory.path, trust_code=trust_code)
        if isinstance(model, nn.Module):
            model.to(torch_device).requires_grad_(False)
        runs.append(SavedRun(directory, result, read_model_metadata(directory.model), model, torch_device))
    skipped_count = len(directories) - len(finished)
    return runs, [f"{skipped_count} unfinished or failed seeds are excluded."] if skipped_count else []


def compute_ensemble_threshold(runs: list[SavedRun]) -> float:
    """Select the decision threshold for the mean probability of `runs` on their common validation split.

    If their splits differ, return the mean of their thresholds.
    """
    if len(runs) == 1 or len({run.result.digests["split"] for run in runs}) > 1:
        return float(np.mean(np.array([run.result.threshold for run in runs])))
    validation_arrays = [read_arrays(run.directory.validation, "probabilities", "labels") for run in runs]
    mean = np.mean([arrays["probabilities"] for arrays in validation_arrays], 0)
    return find_best_threshold(torch.from_numpy(mean), torch.from_numpy(validation_arrays[0]["labels"]))
