import pytest
import torch
from sklearn.metrics import roc_auc_score

from gnn_runner.data.tables.load import load_table
from gnn_runner.training import link_heuristics
from gnn_runner.training.link_heuristics import AdamicAdar, CommonNeighbors, evaluate_heuristic
from gnn_runner.training.settings import TrainerSettings
from tests.table_fixtures import make_payment_tables, write_csv


def compute_dense_scores(edge_index, node_count, is_weighted):
    adjacency = torch.zeros(node_count, node_count).index_put_(tuple(edge_index), torch.ones(()))
    adjacency = adjacency.maximum(adjacency.T).fill_diagonal_(0).double()
    degrees = adjacency.sum(1)
    weights = torch.where(degrees > 1, 1 / degrees.log(), 0) if is_weighted else torch.ones_like(degrees)
    return (adjacency @ weights.diag() @ adjacency).float()


@pytest.mark.parametrize("heuristic_class", [CommonNeighbors, AdamicAdar])
@pytest.mark.parametrize("edge_count", [0, 150])
def test_scores_match_dense_formula(monkeypatch, heuristic_class, edge_count):
    monkeypatch.setattr(link_heuristics, "NEIGHBORS_PER_CHUNK", 500)
    # The edges have repeats, reverses and self-loops, and the last nodes are isolated.
    edge_index, pairs = torch.randint(25, (2, edge_count)), (1 - torch.eye(30)).nonzero().T
    expected = compute_dense_scores(edge_index, 30, heuristic_class is AdamicAdar)[tuple(pairs)]
    torch.testing.assert_close(heuristic_class().score_pairs(edge_index, 30, pairs), expected)


@pytest.mark.parametrize("options", [{}, {"time": "time"}])
def test_evaluation_uses_message_edges_and_test_pairs(tmp_path, options):
    path = write_csv(tmp_path / "payments.csv", make_payment_tables(accounts=60)[1])
    dataset, scores, labels = load_table(edges=path, task="link_prediction", **options), [], []
    for graph in dataset.graphs:
        dense_scores = compute_dense_scores(graph.edge_index, graph.num_nodes, is_weighted=False)
        scores += dense_scores[tuple(graph.ends[:, graph.test_mask])].tolist()
        labels += graph.y[graph.test_mask, 0].tolist()
    result = evaluate_heuristic(CommonNeighbors(), dataset, TrainerSettings())
    assert result.test["roc_auc"] == pytest.approx(roc_auc_score(labels, scores))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=adamic_adar", "requires dataset.task=link_prediction"),
        ("model=forest dataset.task=link_prediction", "model=forest does not support"),
        ("model=common_neighbors dataset.task=link_prediction trainer.lr=0.1", "trainer.lr is for networks"),
    ],
)
def test_baseline_rejects_unsupported_options(gnn_run, overrides, message):
    command = gnn_run(*overrides.split())
    assert command.status == 2 and message in command.err
