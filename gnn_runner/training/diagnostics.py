"""The arrays of `portrait.npz`, from which a report plots one run without its model or data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch_geometric.utils import subgraph

from gnn_runner.data.dataset import SPLITS, Dataset
from gnn_runner.loaders.base import Batch
from gnn_runner.nn import densify_features
from gnn_runner.nn.ensemble import get_members
from gnn_runner.tasks import get_task_class

if TYPE_CHECKING:
    from gnn_runner.training.trainer import Trainer

DiagnosticArrays = dict[str, NDArray[Any]]

# Larger plots would not be legible.
MAX_POINTS, MAX_EDGES, MAX_CLASSES = 3_500, 12_000, 100
# t-SNE starts from the leading principal components in any case, and they keep the file small.
MAX_COMPONENTS = 32


def compute_error_arrays(
    dataset: Dataset, outputs: Tensor, y: Tensor, threshold: float | None
) -> DiagnosticArrays:
    """Compute a confusion matrix with a row per actual class, or (actual, predicted) pairs in regression."""
    task_class = get_task_class(dataset.task)
    class_names = task_class.get_class_names(dataset.classes, dataset.negative_class)
    arrays = {
        "task": np.array(dataset.task),
        "label_kind": np.array(task_class.label_kind),
        "classes": np.array(class_names),
    }
    actual, predicted = task_class.pair_with_labels(outputs.cpu(), y.cpu(), threshold)
    if not task_class.is_classification:
        arrays["predictions"] = _sample_rows(torch.stack([actual, predicted], 1)).numpy()
    elif (class_count := task_class.count_label_values(len(dataset.classes))) <= MAX_CLASSES:
        counts = (actual * class_count + predicted).bincount(minlength=class_count**2)
        arrays["confusion"] = counts.view(class_count, class_count).numpy()
    return arrays


def compute_embedding_arrays(trainer: "Trainer", dataset: Dataset) -> DiagnosticArrays:
    """Compute the principal components of the last layer's input, with labels and edges for plotting.

    The rows are the labelled nodes of the first test graph, or else the graphs or table rows of the test
    split. The result is empty if that input is unavailable or not finite.
    """
    arrays, layerwise_inputs = {}, None
    if dataset.level != "node":
        batches = trainer.get_batches("test")
        y = torch.cat([batch.y for batch in batches]).cpu()
    else:
        graph_index = next(index for index, graph in enumerate(dataset.graphs) if graph.test_mask.any())
        graph = dataset.graphs[graph_index]
        nodes = _sample_rows(torch.cat([dataset.get_labelled_indices(graph, split) for split in SPLITS]))
        y = graph.y[nodes]
        layerwise_inputs = trainer.loader.create_layerwise_inputs(graph_index, nodes)
        batches = [] if layerwise_inputs else [trainer.loader.load_full_batch(graph_index, nodes)]
        edges = subgraph(nodes, graph.edge_index, relabel_nodes=True, num_nodes=graph.num_nodes)[0]
        if edges.shape[1] <= MAX_EDGES:
            arrays["edges"] = edges.short().numpy()
    model = get_members(trainer.model)[0]
    hidden = layerwise_inputs.compute_hidden() if layerwise_inputs else _capture_hidden(model, batches)
    if not isinstance(hidden, Tensor) or not hidden.isfinite().all():
        return {}
    indices = _sample_rows(torch.arange(len(y))) if len(y) > MAX_POINTS else slice(None)
    arrays["hidden"] = _compute_principal_components(hidden[indices]).numpy()
    arrays["labels"] = trainer.task.get_color_values(y)[indices].numpy()
    return arrays


@torch.no_grad()
def _capture_hidden(model: nn.Module, batches: Sequence[Batch]) -> Tensor | None:
    """Return the input of the last layer, or None unless it is a matrix with one row per output row."""
    captured: list[Any] = []
    chunks = []
    with _get_last_layer(model).register_forward_pre_hook(lambda _, inputs: captured.extend(inputs[:1])):
        for batch in batches:
            captured.clear()
            outputs = batch.inputs.call_model(model)
            matrices = [densify_features(x) for x in captured]
            if not (matrices and all(isinstance(x, Tensor) and x.dim() == 2 for x in matrices)):
                return None
            x = torch.cat(matrices) if batch.is_layerwise else matrices[-1]
            if len(x) != len(outputs):
                return None
            chunks.append((x if batch.output_indices is None else x[batch.output_indices]).cpu().float())
    return torch.cat(chunks)


def _get_last_layer(model: nn.Module) -> nn.Module:
    """Return the last child module that has parameters, descending into module containers."""
    child = next((child for child in reversed(list(model.children())) if list(child.parameters())), None)
    if child is None:
        return model
    return _get_last_layer(child) if isinstance(child, nn.ModuleList | nn.Sequential) else child


def _compute_principal_components(hidden: Tensor) -> Tensor:
    centered = hidden - hidden.mean(0)
    centered /= centered.abs().max().clamp(min=1e-30)
    if centered.shape[1] > MAX_COMPONENTS:
        centered = centered @ torch.pca_lowrank(centered, min(MAX_COMPONENTS, len(centered)), center=False)[2]
    return centered.half()


def _sample_rows(rows: Tensor) -> Tensor:
    """Return at most `MAX_POINTS` of `rows` in a fixed random order, without using the global generator."""
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:MAX_POINTS]]
