"""Replaces the split that a dataset was loaded with by a value of `dataset.split`."""

from dataclasses import replace

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.splits import FoldCount, SplitSeed, find_split_errors
from gnn_runner.data.splitters import SplitItems, create_splitter, validate_fold_option
from gnn_runner.errors import InputError
from gnn_runner.validation import validate_arguments


def resplit_dataset(
    dataset: Dataset, split: str | None = None, folds: int | None = None, split_seed: int | None = None
) -> Dataset:
    """Return `dataset` with the masks of the registered splitter `split`, or unchanged if that is None.

    The features must not depend on the original split. The fingerprint is the same for all splits.
    """
    _validate_options(split=split, folds=folds, split_seed=split_seed)
    if split is None:
        return dataset
    if dataset.level not in ("node", "graph"):
        raise InputError(
            f"dataset.split={split} does not apply: the loader splits its {dataset.level}s itself."
        )
    graphs = dataset.graphs
    y, row_counts = torch.cat([graph.y for graph in graphs]).numpy(), [len(graph.y) for graph in graphs]
    is_inductive = len(graphs) > 1
    # Whole graphs with node labels have no class, so they form one stratum.
    items = (
        SplitItems("multilabel", np.zeros((len(graphs), 1))) if is_inductive else SplitItems(dataset.task, y)
    )
    assignment = create_splitter(split, replace(items, fold_count=folds), {}).select_split(split_seed or 0)
    set_indices = assignment.set_indices.repeat(row_counts) if is_inductive else assignment.set_indices
    masks = map(create_split_masks, torch.from_numpy(set_indices).split(row_counts))
    return replace(
        dataset,
        graphs=tuple(Data(**graph.to_dict() | mask) for graph, mask in zip(graphs, masks, strict=True)),
        notes=(*dataset.notes, assignment.note + " Each graph is in one set." * is_inductive),
        source_digest=dataset.fingerprint,
        split_name=assignment.name,
        validation_errors=tuple(find_split_errors(dataset.task, y, set_indices)),
        **assignment.get_dataset_fields(),
    )


@validate_arguments
def _validate_options(split: str | None, folds: FoldCount | None, split_seed: SplitSeed | None) -> None:
    validate_fold_option(split, folds)
