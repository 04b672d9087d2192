"""Tests the splits, negatives and message graphs of link prediction."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from gnn_runner.data.dataset import SPLITS, Dataset
from gnn_runner.data.links import LinkOptions, convert_to_links, create_training_sampler
from gnn_runner.data.negative_sampling import NegativeSampler
from gnn_runner.data.tables.load import load_table
from gnn_runner.errors import InputError
from tests.table_fixtures import write_csv

NODE_COUNT = 60


def make_dataset(edge_count=400, node_count=NODE_COUNT):
    """Return a directed graph with repeats, reverses and self-loops. `edge_attr` is each edge's index."""
    edge_index = torch.randint(node_count, (2, edge_count), generator=torch.Generator().manual_seed(0))
    edge_attr = torch.arange(edge_count).float()[:, None]
    graph = Data(x=torch.randn(node_count, 4), edge_index=edge_index, edge_attr=edge_attr)
    return Dataset((graph,), "multiclass", ("a",), directed=True)


def to_pair_set(pairs):
    return {frozenset(pair) for pair in np.asarray(pairs).T.tolist()}


def get_pairs(graph, split, label):
    return graph.ends[:, graph[f"{split}_mask"] & (graph.y[:, 0] == label)]


def make_rows(row_count=400):
    generator = np.random.RandomState(0)
    return [
        {
            "source": f"n{generator.randint(NODE_COUNT)}",
            "target": f"n{generator.randint(NODE_COUNT)}",
            "amount": round(generator.rand(), 3),
            "kind": generator.choice(["card", "cash"]),
            "time": index // 4,
        }
        for index in range(row_count)
    ]


def load_rows(directory, rows, **options):
    write_csv(directory / "edges.csv", rows)
    return load_table(edges=str(directory / "edges.csv"), task="link_prediction", **options)


def assert_same_inputs(actual, expected):
    for key in ("x", "edge_index", "edge_attr", "candidates"):
        assert torch.equal(actual[key], expected[key]), key


@pytest.mark.parametrize("is_directed", [True, False])
def test_held_out_pairs_have_no_message_edge(is_directed):
    source = make_dataset() if is_directed else make_dataset().symmetrized
    (graph,) = convert_to_links(source, LinkOptions()).graphs
    edges = source.graphs[0].edge_index
    all_links = {pair for pair in to_pair_set(edges) if len(pair) == 2}
    train, val, test = (to_pair_set(get_pairs(graph, split, 1)) for split in SPLITS)
    assert train | val | test == all_links
    assert len(train) + len(val) + len(test) == len(all_links)
    assert [len(train), len(val)] == [round(len(all_links) * fraction) for fraction in (0.85, 0.05)]
    is_visible = torch.tensor([frozenset(pair) not in val | test for pair in edges.T.tolist()])
    assert torch.equal(graph.edge_index, edges[:, is_visible])
    assert torch.equal(graph.edge_attr, source.graphs[0].edge_attr[is_visible])
    negatives = to_pair_set(get_pairs(graph, "val", 0)) | to_pair_set(get_pairs(graph, "test", 0))
    assert len(negatives) == len(val | test)
    assert not negatives & to_pair_set(edges)


def test_training_negatives_have_no_information_on_held_out_links():
    (graph,) = convert_to_links(make_dataset(), LinkOptions()).graphs
    negatives = to_pair_set(create_training_sampler(graph).sample_pairs(30_000, np.random.RandomState(0)))
    assert not negatives & to_pair_set(graph.edge_index)
    assert to_pair_set(get_pairs(graph, "test", 1)) <= negatives


def test_degree_features_count_only_training_edges():
    (graph,) = convert_to_links(replace(make_dataset(), has_degree_features=True), LinkOptions()).graphs
    torch.testing.assert_close(graph.x[:, 1], graph.edge_index[1].bincount(minlength=NODE_COUNT).log1p())


def test_seeds_share_the_label_digest_and_folds_partition_the_links():
    source = make_dataset()
    folds = [
        convert_to_links(source, LinkOptions(split="kfold", folds=3, split_seed=seed)) for seed in range(3)
    ]
    test_sets = [to_pair_set(get_pairs(fold.graphs[0], "test", 1)) for fold in folds]
    assert sum(map(len, test_sets)) == len(set().union(*test_sets)) == len(folds[0].graphs[0].y) // 2
    digests = [fold.compute_label_digests() for fold in folds]
    assert [len({digest[key] for digest in digests}) for key in ("labels", "split")] == [1, 3]


def test_seeds_that_repeat_a_fold_share_the_split_digest():
    source = make_dataset()
    first, repeated = (
        convert_to_links(source, LinkOptions(split="kfold", folds=3, split_seed=seed)) for seed in (1, 4)
    )
    assert not torch.equal(first.graphs[0].ends, repeated.graphs[0].ends)
    assert first.compute_label_digests() == repeated.compute_label_digests()


def test_sampler_enumerates_all_unlinked_pairs_of_a_dense_graph():
    pairs = np.stack(np.triu_indices(6, 1))
    sampler = NegativeSampler(np.ones((2, 6), bool), pairs[::-1, 3:])
    generator = np.random.RandomState(0)
    assert to_pair_set(sampler.sample_pairs(3, generator, distinct=True)) == to_pair_set(pairs[:, :3])
    with pytest.raises(InputError, match="so dense"):
        sampler.sample_pairs(4, generator, distinct=True)


def test_held_out_rows_change_no_input(tmp_path):
    rows = make_rows()
    expected = load_rows(tmp_path, rows)
    set_indices = expected.files[0].split_by_row[-len(rows) :]
    for index in np.flatnonzero(set_indices > 0):
        row = rows[index]
        rows.append(row | {"source": row["target"], "target": row["source"]})
        row |= {"amount": 1e6, "kind": "wire"}
    actual = load_rows(tmp_path, rows)
    assert_same_inputs(actual.graphs[0], expected.graphs[0])
    assert torch.equal(get_pairs(actual.graphs[0], "train", 0), get_pairs(expected.graphs[0], "train", 0))


def test_split_column_holds_out_all_rows_of_a_pair(tmp_path):
    rows = [row | {"split": SPLITS[max(0, index % 10 - 7)]} for index, row in enumerate(make_rows())]
    (graph,) = load_rows(tmp_path, rows, split_seed=3).graphs
    held_out = to_pair_set(get_pairs(graph, "val", 1)) | to_pair_set(get_pairs(graph, "test", 1))
    expected = {frozenset([row["source"], row["target"]]) for row in rows if row["split"] != "train"}
    assert len(held_out) == sum(len(pair) == 2 for pair in expected)
    assert not held_out & to_pair_set(graph.edge_index)


@pytest.mark.parametrize("is_directed", [True, False])
def test_bipartite_negatives_join_a_source_to_a_target(tmp_path, is_directed):
    rows = [row | {"target": f"item-{row['target']}"} for row in make_rows()]
    rows += [row | {"source": row["target"], "target": row["source"]} for row in rows]
    (graph,) = load_rows(tmp_path, rows, directed=is_directed).graphs
    links = graph.ends[:, graph.y[:, 0] == 1]
    assert not torch.isin(links[0], links[1]).any()
    redrawn = torch.from_numpy(create_training_sampler(graph).sample_pairs(200, np.random.RandomState(0)))
    for negatives in (graph.ends[:, graph.y[:, 0] == 0], redrawn):
        assert torch.isin(negatives[0], links[0]).all()
        assert torch.isin(negatives[1], links[1]).all()


def test_links_are_predicted_from_earlier_rows_only(tmp_path):
    rows, options = make_rows(), {"time": "time", "val_from": "70", "test_from": "85", "snapshots": 3}
    expected = load_rows(tmp_path, rows, **options).graphs
    for graph in expected:
        assert not to_pair_set(graph.ends) & to_pair_set(graph.edge_index)
    assert [graph.num_edges for graph in expected[-2:]] == [70 * 4, 85 * 4]
    for row in rows[85 * 4 :]:
        row |= {"target": "n0", "amount": 1e6}
    actual = load_rows(tmp_path, rows, **options).graphs
    for actual_graph, expected_graph in zip(actual[:-1], expected[:-1], strict=True):
        assert_same_inputs(actual_graph, expected_graph)
    assert torch.equal(actual[-1].x, expected[-1].x)


def test_reciprocal_links_do_not_follow_the_order_of_a_sorted_edge_list():
    source = make_dataset()
    edge_index = source.symmetrized.graphs[0].edge_index.unique(dim=1)
    reciprocal = replace(source, graphs=(Data(x=source.graphs[0].x, edge_index=edge_index),))
    sources, targets = get_pairs(convert_to_links(reciprocal, LinkOptions()).graphs[0], "train", 1)
    assert (sources < targets).float().mean() == pytest.approx(0.5, abs=0.05)
    (graph,) = convert_to_links(source, LinkOptions()).graphs
    links, edges = graph.ends[:, graph.y[:, 0] == 1], source.graphs[0].edge_index
    assert set(map(tuple, links.T.tolist())) <= set(map(tuple, edges.T.tolist()))


def test_per_class_split_of_table_links_is_rejected(tmp_path):
    with pytest.raises(InputError, match="per_class needs a binary or multiclass label"):
        load_rows(tmp_path, make_rows(), split="per_class")


def test_label_column_of_table_links_gets_a_note(tmp_path):
    rows = [row | {"label": index % 2} for index, row in enumerate(make_rows())]
    assert any("in the column label" in note for note in load_rows(tmp_path, rows).notes)
