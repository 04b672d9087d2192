"""Label features against a loop over all pairs of rows, and their independence of hidden labels."""

from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gnn_runner.data.demo import load_demo
from gnn_runner.data.label_features.features import MAX_LABEL_COLUMNS, KnownLabels
from gnn_runner.data.label_features.neighborhoods import EdgeNeighborhoods
from gnn_runner.data.label_features.visibility import FOLD_COUNT, mix_bits
from gnn_runner.data.sources import call_loader
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.label_inputs import create_label_features
from gnn_runner.data.tables.splitting import group_edges
from gnn_runner.errors import InputError

NODE_COUNT, EDGE_COUNT = 12, 45
# Labelled table, label_delay and observation_window.
TIMINGS = [
    ("nodes", None, None),
    ("nodes", 2, None),
    ("nodes", 0, 0),
    ("nodes", 1, 3),
    ("nodes", 4, 3),
    ("edges", None, None),
    ("edges", 0, None),
    ("edges", 2, None),
]


def create_problem(labelled, delay, window, directed, task="binary"):
    """Return a multigraph with self-loops, mirrored edges, tied times and missing labels."""
    random = np.random.default_rng(0)
    edge_index = random.integers(NODE_COUNT, size=(2, EDGE_COUNT))
    edge_index[:, :4], edge_index[:, 4:8] = edge_index[:, 8:12], edge_index[::-1, 10:14]
    edge_index[:, -2:] = 3
    times = [None if delay is None else random.integers(10, size=n) * 1.0 for n in (NODE_COUNT, EDGE_COUNT)]
    ids = np.array([f"n{index}" for index in range(NODE_COUNT)], object)
    tables = GraphTables(
        {},
        SimpleNamespace(typed_tables=None),
        ids,
        edge_index,
        *times,
        False,
        edge_type=random.integers(2, size=EDGE_COUNT),
    )
    schema = SimpleNamespace(
        layout=SimpleNamespace(labelled=labelled),
        directed=directed,
        relations=["a", "b"],
        label_delay=delay,
        observation_window=window,
    )
    row_count = NODE_COUNT if labelled == "nodes" else EDGE_COUNT
    y = {
        "binary": random.integers(2, size=(row_count, 1)) * 1.0,
        "multiclass": random.integers(3, size=row_count),
        "multilabel": random.choice([0, 1, np.nan], size=(row_count, 3)),
        "regression": random.normal(1000, 5, size=(row_count, 1)),
    }[task]
    labels = KnownLabels(y, ["x", "y", "z"][: 3 if y.ndim == 1 else y.shape[1]])
    return tables, schema, labels.select_rows(random.random(row_count) < 0.8)


def find_visible_rows(tables, schema, labels, features, row):
    if schema.label_delay is None:
        keys = features._neighborhoods.compute_group_keys()
        folds, has_fold = mix_bits(keys) % FOLD_COUNT, labels.is_known[keys == keys[row]].any()
        return labels.is_known & ((folds != folds[row]) | (not has_fold))
    times, window = tables.get_times(schema.layout.labelled), schema.observation_window or 0
    scoring_time = times[row] + window
    return labels.is_known & (times + schema.label_delay < scoring_time) & (times + window < scoring_time)


def list_node_neighborhoods(tables, schema, row, edges):
    if tables.edge_time is not None:
        time, window = tables.node_time[row], schema.observation_window
        is_visible = tables.edge_time < time if window is None else tables.edge_time <= time + window
        edges = [edge for edge in edges if is_visible[edge]]
    for relation in range(2):
        pairs = {tuple(tables.edge_index[:, edge]) for edge in edges if tables.edge_type[edge] == relation}
        pairs = {(source, target) for source, target in pairs if source != target}
        reversed_pairs = {pair[::-1] for pair in pairs}
        for links in (reversed_pairs, pairs) if schema.directed else (pairs | reversed_pairs,):
            neighbors = [neighbor for node, neighbor in links if node == row]
            yield neighbors
            yield [node for node, neighbor in links if neighbor in neighbors and node != row]


def list_edge_neighborhoods(tables, schema, row, edges):
    ends, pair = tables.edge_index.T.tolist(), tables.edge_index[:, row].tolist()
    for relation in range(2):
        others = [edge for edge in edges if tables.edge_type[edge] == relation and edge != row]
        if schema.directed:
            yield from ([e for e in others if ends[e][side] == node] for node, side in product(pair, (0, 1)))
            yield from ([e for e in others if ends[e] == order] for order in (pair, pair[::-1]))
        else:
            yield from ([e for e in others if node in ends[e]] for node in pair)
            yield [e for e in others if sorted(ends[e]) == sorted(pair)]


def compute_expected_row(tables, schema, labels, features, row, edges=range(EDGE_COUNT)):
    is_visible, expected = find_visible_rows(tables, schema, labels, features, row), []
    if schema.layout.labelled == "edges":
        is_visible &= np.isin(np.arange(EDGE_COUNT), edges)
    y = np.eye(3)[labels.y] if labels.y.ndim == 1 else labels.y
    list_neighborhoods = (
        list_node_neighborhoods if schema.layout.labelled == "nodes" else list_edge_neighborhoods
    )
    for members in list_neighborhoods(tables, schema, row, edges):
        members = [member for member in members if is_visible[member]]
        expected.append(np.log1p(len(members)))
        for column in y.T:
            visible, local = (values[~np.isnan(values)] for values in (column[is_visible], column[members]))
            if len(set(visible)) < 2:
                expected.append(0)
                continue
            smoothed_mean = (local.sum() + visible.mean()) / (len(local) + 1)
            expected.append(np.arcsinh((smoothed_mean - visible.mean()) / visible.std()))
    return expected


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize(
    ("timing", "task"),
    [*product(TIMINGS, ["binary"]), *product(TIMINGS[:2], ["multiclass", "multilabel", "regression"])],
)
def test_features_equal_a_loop_over_all_rows(timing, task, directed):
    problem = create_problem(*timing, directed, task)
    features = create_label_features(*problem)
    actual = features.compute_all_rows()
    expected = [compute_expected_row(*problem, features, row) for row in range(len(actual))]
    assert actual.shape[1] == len(set(features.names)) and actual[:, 1:].any()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("timing", [TIMINGS[index] for index in (0, 3, 5, 7)])
def test_one_row_is_recomputed_without_some_edges(timing, directed):
    problem = create_problem(*timing, directed)
    features, removed_edges = create_label_features(*problem), np.arange(12, EDGE_COUNT, 3)
    remaining_edges = np.setdiff1d(np.arange(EDGE_COUNT), removed_edges)
    for row in range(0, NODE_COUNT, 3):
        expected = compute_expected_row(*problem, features, row, remaining_edges)
        np.testing.assert_allclose(features.compute_row_without(row, removed_edges), expected, atol=1e-5)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("timing", [TIMINGS[index] for index in (0, 2, 4, 5, 7)])
def test_own_and_later_labels_change_no_bit_of_a_row(timing, directed):
    tables, schema, labels = create_problem(*timing, directed, "regression")
    expected = create_label_features(tables, schema, labels).compute_all_rows()
    for row in range(NODE_COUNT):
        is_hidden = np.arange(len(labels.y)) == row
        if (times := tables.get_times(schema.layout.labelled)) is not None:
            is_hidden = times + schema.label_delay >= times[row] + (schema.observation_window or 0)
        changed_labels = labels._replace(y=labels.y + 1e12 * is_hidden[:, None])
        actual = create_label_features(tables, schema, changed_labels).compute_all_rows()
        assert torch.equal(actual[row], expected[row])


@pytest.mark.parametrize("directed", [True, False])
def test_a_held_out_edge_never_reads_the_label_of_its_duplicate_group(directed):
    tables, schema, labels = create_problem("edges", None, None, directed)
    group_ids = group_edges(tables.edge_index, np.nan_to_num(labels.y), directed).group_ids
    rows = [row for row in range(EDGE_COUNT) if (group_ids == group_ids[row]).sum() > 1]
    assert rows
    for row in rows:
        is_member, is_other = group_ids == group_ids[row], np.arange(EDGE_COUNT) != row
        first, second = (
            create_label_features(
                tables,
                schema,
                labels._replace(y=np.where(is_member[:, None], value, labels.y)).select_rows(is_other),
            ).compute_all_rows()[row]
            for value in (0, 1)
        )
        assert torch.equal(first, second)


def test_parallel_directed_edges_are_separate_groups():
    edge_index = np.array([[0, 0, 2, 3, 2], [1, 1, 3, 2, 3]])
    keys = EdgeNeighborhoods(edge_index, np.arange(4), directed=True).compute_group_keys()
    assert len(set(keys[:3])) == 3 and len(set(keys[2:])) == 1


def test_many_classes_share_a_bounded_number_of_columns():
    tables, schema, _ = create_problem("nodes", None, None, True)
    y, classes = np.arange(NODE_COUNT) * 16, list(map(str, range(200)))
    many, few = (
        create_label_features(tables, schema, labels).compute_all_rows()
        for labels in (
            KnownLabels(y, classes),
            KnownLabels(y % MAX_LABEL_COLUMNS, classes[:MAX_LABEL_COLUMNS]),
        )
    )
    assert torch.equal(many, few)


def test_a_node_dataset_reads_only_training_labels_and_keeps_its_digests():
    plain = load_demo()
    (graph,) = plain.graphs
    changed_graph = graph.clone().update({"y": graph.y.where(graph.train_mask, (graph.y + 1) % 2)})
    dataset, changed = (
        call_loader(lambda source=source: source, {"label_features": True})
        for source in (plain, replace(plain, graphs=(changed_graph,)))
    )
    assert dataset.level == "row" and dataset.graphs[0].row_attr.shape[1] == len(dataset.label_feature_names)
    assert torch.equal(dataset.graphs[0].row_attr, changed.graphs[0].row_attr)
    assert (dataset.fingerprint, dataset.compute_label_digests()) == (
        plain.fingerprint,
        plain.compute_label_digests(),
    )

    resplit = call_loader(lambda: plain, {"label_features": True, "split": "kfold", "folds": 3})
    assert not torch.equal(resplit.graphs[0].row_attr, dataset.graphs[0].row_attr)


def test_datasets_without_usable_labels_are_rejected():
    plain = load_demo()
    (graph,) = plain.graphs
    no_rows = torch.zeros_like(graph.train_mask)
    masks = {"train_mask": no_rows}, {"val_mask": no_rows, "test_mask": no_rows}
    inductive = replace(plain, graphs=tuple(graph.clone().update(mask) for mask in masks))
    for dataset, value, message in (
        (inductive, True, "no graph has both"),
        (replace(plain, level="graph"), True, "requires labels on nodes"),
        (plain, "yes", "must be true or false"),
    ):
        with pytest.raises(InputError, match=message):
            call_loader(lambda dataset=dataset: dataset, {"label_features": value})
