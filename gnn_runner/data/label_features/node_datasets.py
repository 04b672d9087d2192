"""Adds label features to a dataset with node labels, after its split."""

from dataclasses import replace

import numpy as np
import torch
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset
from gnn_runner.data.label_features.features import KnownLabels, LabelFeatures
from gnn_runner.data.label_features.neighborhoods import NodeNeighborhoods
from gnn_runner.errors import InputError


def add_label_features(dataset: Dataset) -> Dataset:
    """Return a row-level dataset with one row per node, whose `row_attr` is the node's label features."""
    if dataset.level != "node":
        raise InputError(
            f"dataset.label_features requires labels on nodes, but this dataset's are on {dataset.level}s."
        )
    if not any(g.train_mask.any() and (g.val_mask | g.test_mask).any() for g in dataset.graphs):
        raise InputError(
            "dataset.label_features has no effect: no graph has both training nodes and held-out nodes."
        )
    graphs = []
    for graph in dataset.graphs:
        features = create_label_features(dataset, graph)
        rows = {"ends": torch.arange(graph.num_nodes)[None], "row_attr": features.compute_all_rows()}
        graphs.append(Data(**graph.to_dict() | rows))
    return replace(
        dataset,
        graphs=tuple(graphs),
        level="row",
        label_feature_names=tuple(features.names),
        notes=(*dataset.notes, "The training labels of other nodes are inputs."),
        source_digest=dataset.fingerprint,
    )


def create_label_features(dataset: Dataset, graph: Data) -> LabelFeatures:
    """Create the label features of `graph`, one of `dataset.graphs`, from its training labels."""
    neighborhoods = NodeNeighborhoods(
        graph.edge_index.long().numpy(),
        np.arange(graph.num_nodes),
        dataset.directed,
        graph.edge_type.numpy() if dataset.relations else None,
        dataset.relations,
    )
    labels = KnownLabels(graph.y.numpy(), dataset.classes).select_rows(graph.train_mask.numpy())
    return LabelFeatures(neighborhoods, labels)
