"""`dataset=pyg`: any PyG dataset of `Data` or `HeteroData`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import torch
from pydantic import JsonValue
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import is_undirected

from gnn_runner.data.dataset import SPLITS, Dataset, create_split_masks
from gnn_runner.data.links import compute_degree_features
from gnn_runner.data.pyg_reader import PyGSource, read_default_partition, read_in_memory_source, read_source
from gnn_runner.data.pyg_types import GraphTypes
from gnn_runner.data.resplit import resplit_dataset
from gnn_runner.data.splits import SplitSeed, find_split_errors
from gnn_runner.data.splitters import (
    HoldoutSplitter,
    PredefinedSplitter,
    RandomSplitter,
    SplitItems,
    Splitter,
    StratifiedSplitter,
)
from gnn_runner.errors import InputError
from gnn_runner.storage import compute_digest
from gnn_runner.tasks import TaskName, get_task_class
from gnn_runner.validation import validate_arguments

TaskOption = Literal["auto", "regression"]


@validate_arguments
def load_pyg(
    source: str | None = None,
    args: dict[str, JsonValue] | None = None,
    split_seed: SplitSeed = 0,
    task: TaskOption = "auto",
    split: str | None = None,
    folds: int | None = None,
) -> Dataset:
    """Load `source`, which is a class of `torch_geometric.datasets` or the import path of a custom one."""
    if not source:
        raise InputError("dataset=pyg needs a class, as in dataset.source=KarateClub.")
    content = read_source(source, args or {})
    dataset = _build_dataset(f"dataset.source={source}", content, split_seed, task, split is None)
    return resplit_dataset(_add_digest(dataset, content), split, folds, split_seed)


def convert_pyg_data(
    data: Data | HeteroData | Iterable[Data | HeteroData],
    split_seed: int = 0,
    task: str = "auto",
    split: str | None = None,
    folds: int | None = None,
) -> Dataset:
    """Convert a PyG graph or dataset object as `dataset=pyg` would, without modifying it.

    Args:
        split_seed: Selects a predefined split, or else draws a random one.
        task: "auto" infers the task from the labels. "regression" reads integer labels as numbers.
        split, folds: The values of `dataset.split` and `dataset.folds`, which replace the data's own split.
    """
    if task not in get_args(TaskOption):
        raise InputError(f"dataset.task={task} must be auto or regression.")
    content = read_in_memory_source(data)
    dataset = _build_dataset("dataset", content, split_seed, task, split is None)
    return resplit_dataset(_add_digest(dataset, content), split, folds, split_seed)


@validate_arguments
def load_legacy_pyg(
    source: str,
    args: dict[str, JsonValue] | None = None,
    split_seed: SplitSeed = 0,
    task: TaskOption = "auto",
) -> Dataset:
    """Load the dataset of a saved model whose data fingerprint includes the split masks.

    Such a model was trained on the class's default partition only.
    """
    return _build_dataset(
        f"dataset.source={source}", read_default_partition(source, args or {}), split_seed, task
    )


def _add_digest(dataset: Dataset, content: PyGSource) -> Dataset:
    return replace(dataset, source_digest=compute_digest(_serialize_content(dataset, content)))


def _serialize_content(dataset: Dataset, content: PyGSource) -> Iterator[bytes | memoryview]:
    """Yield everything that determines `dataset` except `split_seed`, so that all splits share a digest."""
    yield repr((dataset.task, dataset.classes, dataset.level)).encode()
    if dataset.node_types or dataset.relations:
        yield repr((dataset.node_types, dataset.relations)).encode()
    mask_names = [f"{split}_mask" for split in SPLITS]
    tensors = [
        item for graph in dataset.graphs for item in sorted(graph.items()) if item[0] not in mask_names
    ]
    tensors += [(name, content.graphs[0][name]) for name in mask_names if name in content.graphs[0]]
    for name, tensor in [*tensors, *sorted((content.indices or {}).items())]:
        yield f"{name} {tensor.dtype} {list(tensor.shape)}".encode()
        yield tensor.contiguous().numpy().data


def _build_dataset(
    description: str, content: PyGSource, split_seed: int, task_option: str, describes_split: bool = True
) -> Dataset:
    graphs, types = content.graphs, content.types
    has_node_labels = types.labelled_type is not None or (
        all(len(graph.y) == graph.num_nodes for graph in graphs) and any(g.num_nodes > 1 for g in graphs)
    )
    if not has_node_labels and any(len(graph.y) != 1 for graph in graphs):
        raise InputError(f"{description} has no label for each node or each graph.")
    task, classes, y = _infer_labels(
        torch.cat([graph.y for graph in graphs]), has_node_labels, task_option == "regression"
    )
    inputs = _build_input_graphs(graphs, types)
    splitter, note = _create_splitter(content, SplitItems(task, y.numpy()), has_node_labels)
    assignment = splitter.select_split(split_seed)
    set_indices = torch.from_numpy(assignment.set_indices)
    sizes = [len(graph.y) for graph in graphs] if has_node_labels else [len(y)]
    if not has_node_labels:
        union = Batch.from_data_list(inputs)
        inputs = [Data(**{key: value for key, value in union.items() if key != "ptr"})]
    elif len(graphs) > 1:
        set_indices = set_indices.repeat_interleave(torch.tensor(sizes))
    for graph, graph_y, graph_set_indices in zip(
        inputs, y.split(sizes), set_indices.split(sizes), strict=True
    ):
        # The nodes of other types follow those of the labelled type.
        row_count = graph.num_nodes if has_node_labels else len(graph_y)
        graph.y = _pad_missing(graph_y, row_count)
        graph.update(create_split_masks(_pad_missing(graph_set_indices, row_count)))
    errors = find_split_errors(task, y.numpy(), set_indices.numpy())
    if y.isnan().all():
        errors = [f"{description} has no labels. To predict its links, set dataset.task=link_prediction."]
    return Dataset(
        tuple(inputs),
        task,
        classes,
        level="node" if has_node_labels else "graph",
        directed=not all(is_undirected(graph.edge_index, num_nodes=graph.num_nodes) for graph in inputs),
        notes=(f"The labels make a {task} task.", *[note or assignment.note] * describes_split, *types.notes),
        negative_class="0" if get_task_class(task).has_threshold else None,
        validation_errors=tuple(errors),
        has_degree_features=graphs[0].x is None,
        node_types=types.node_types,
        relations=types.relations,
        labelled_type=types.labelled_type,
        **assignment.get_dataset_fields(),
    )


def _pad_missing(values: Tensor, row_count: int) -> Tensor:
    """Extend `values` to `row_count` rows with NaN, or with -1 if they are integers."""
    fill_value = torch.nan if values.is_floating_point() else -1
    return torch.cat([values, values.new_full((row_count - len(values), *values.shape[1:]), fill_value)])


def _infer_labels(
    y: Tensor, has_node_labels: bool, is_regression: bool
) -> tuple[TaskName, tuple[str, ...], Tensor]:
    y = y.reshape(len(y), -1)
    names = tuple(map(str, range(y.shape[1])))
    # Among integers, -1 is a missing label, unless the only other value is 1.
    if is_regression or y.min() < -1:
        return "regression", names, y.float()
    y = y.clamp(min=0) if (y.abs() == 1).all() else y
    if not y.is_floating_point() and y.shape[1] == 1 and y.max() > 1:
        return "multiclass", tuple(map(str, range(int(y.max()) + 1))), y[:, 0].long().clamp(min=-1)
    y = y.float() if y.is_floating_point() else y.float().where(y >= 0, torch.nan)
    if not ((y == 0) | (y == 1) | y.isnan()).all():
        return "regression", names, y
    return (
        ("binary", ("1",), y)
        if len(names) == 1
        else ("multilabel" if has_node_labels else "multitask", names, y)
    )


def _build_input_graphs(graphs: Sequence[Data], types: GraphTypes) -> list[Data]:
    """Give featureless nodes their degree, and split signed edge features into non-negative ones.

    With several relations, their one-hot columns follow the edge features.
    """
    type_keys = ["node_type"] * bool(types.node_types) + ["edge_type"] * bool(types.relations)
    attributes = [graph.edge_attr if graph.edge_attr is not None else graph.edge_weight for graph in graphs]
    signed = any(attr is not None and bool((attr < 0).any()) for attr in attributes)
    inputs = []
    for graph, attr in zip(graphs, attributes, strict=True):
        if graph.x is None:
            x = compute_degree_features(graph.edge_index, graph.num_nodes)
        else:
            x = graph.x.to_dense().reshape(graph.num_nodes, -1).float()
        if attr is not None:
            attr = attr.float() if attr.dim() > 1 else attr.float()[:, None]
            attr = torch.cat([attr, -attr], 1).clamp(min=0) if signed else attr
        if not x.isfinite().all() or (attr is not None and not attr.isfinite().all()):
            raise InputError("dataset.source has features that are not finite.")
        if len(types.relations) > 1:
            one_hot = torch.zeros(graph.num_edges, len(types.relations)).scatter_(
                1, graph.edge_type[:, None], 1
            )
            attr = one_hot if attr is None else torch.cat([attr, one_hot], 1)
        type_indices = {key: graph[key] for key in type_keys}
        inputs.append(Data(x=x, edge_index=graph.edge_index.long(), edge_attr=attr, **type_indices))
    return inputs


def _create_splitter(
    content: PyGSource, items: SplitItems, has_node_labels: bool
) -> tuple[Splitter, str | None]:
    """Return the splitter and a note, if any. It splits whole graphs, or the nodes of a single graph."""
    graphs = content.graphs
    if has_node_labels and len(graphs) > 1:
        items = replace(items, y=np.zeros(len(graphs)))
    item_count = len(items.y)
    if content.indices is not None:
        attributes = _convert_indices_to_masks(content.indices, item_count)
    elif not has_node_labels:
        return StratifiedSplitter(items), "The graphs are split at random, stratified by the label."
    elif len(graphs) > 1:
        return RandomSplitter(items), "Whole graphs are split at random."
    elif not {"train_mask", "test_mask"} <= (attributes := graphs[0].to_dict()).keys():
        return StratifiedSplitter(
            items
        ), "It has no test set of its own, so it is split at random, stratified."
    keys = [key for split in SPLITS if (key := f"{split}_mask") in attributes]
    masks = [attributes[key].bool().reshape(item_count, -1).numpy() for key in keys]
    if "val_mask" in keys:
        return PredefinedSplitter(items, masks), None
    return HoldoutSplitter(items, masks[0][:, 0], masks[1][:, 0]), None


def _convert_indices_to_masks(indices: Mapping[str, Tensor], item_count: int) -> dict[str, Tensor]:
    if not {"train", "test"} <= indices.keys() <= set(SPLITS):
        raise InputError(
            f"get_idx_split() of dataset.source has the keys {list(indices)}. Expected train, valid and test."
        )
    masks = {}
    for name, index in indices.items():
        masks[f"{name}_mask"] = mask = torch.zeros(item_count, dtype=torch.bool)
        try:
            mask[index] = True
        except IndexError as error:
            raise InputError(
                f"get_idx_split() of dataset.source has invalid {name} indices: {error}"
            ) from None
    return masks
