import pytest
import torch

from gnn_runner.errors import InputError
from gnn_runner.ops import CsrGraph
from tests.graphs import EDGE_CASE_GRAPHS, to_dense_adjacency


def to_edge_index(graph):
    return torch.stack([graph.senders, graph.receivers]).long()


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_conversion_and_transpose_preserve_edges(name):
    edge_index, node_count = EDGE_CASE_GRAPHS[name]
    graph = CsrGraph.from_edge_index(edge_index, node_count)
    assert torch.equal(
        to_dense_adjacency(to_edge_index(graph), node_count), to_dense_adjacency(edge_index, node_count)
    )
    transposed, order = graph.transposed
    assert torch.equal(to_edge_index(transposed).flip(0), to_edge_index(graph)[:, order])
    assert sorted(order.tolist()) == list(range(graph.num_edges))


def test_self_loops_are_not_duplicated():
    graph = CsrGraph.from_edge_index(*EDGE_CASE_GRAPHS["self-loops"], self_loops=True)
    assert to_dense_adjacency(to_edge_index(graph), 4).diagonal().tolist() == [1, 2, 1, 1]


def test_select_reorders_matrix_rows():
    rows = CsrGraph.from_matrix(torch.tensor([[0, 2.0, 3], [0, 0, 0], [4, 0, 0]])).select(
        torch.tensor([2, 1, 0])
    )
    assert rows.offsets.tolist() == [0, 1, 1, 3]
    assert rows.senders.tolist() == [0, 1, 2]
    assert rows.weights.tolist() == [[4], [2], [3]]


@pytest.mark.parametrize(
    ("edge_index", "message"),
    [([[0], [3]], "node 3"), ([[-1], [0]], "node -1"), ([[0.0], [1.0]], "integers"), ([[0, 1]], "shape")],
)
def test_invalid_edge_index_raises(edge_index, message):
    with pytest.raises(InputError, match=message):
        CsrGraph.from_edge_index(torch.tensor(edge_index), 3)
