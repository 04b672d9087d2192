from collections import Counter
from itertools import combinations

import pytest
import torch

from gnn_runner.ops import CsrGraph
from gnn_runner.ops.cpu.indexing import group_by
from gnn_runner.ops.sampling import NO_SAMPLING, SamplingParameters, find_unique_indices, sample_neighbors
from tests.graphs import EDGE_CASE_GRAPHS


def build_indexed_graph(edge_index, node_count):
    """Build a graph in which each edge's weight is its index."""
    graph = CsrGraph.from_edge_index(edge_index, node_count)
    return graph.with_weights(torch.arange(graph.num_edges).float())


@pytest.mark.parametrize(("count", "bound"), [(0, 0), (0, 5), (1, 1), (200, 64), (300, 65), (5000, 100_000)])
def test_grouping_and_unique_match_torch(count, bound):
    values = torch.randint(max(bound, 1), (count,), dtype=torch.int32)
    torch.testing.assert_close(
        find_unique_indices(values, bound), values.unique(return_inverse=True), check_dtype=False
    )
    offsets, order, _ = group_by(values, bound)
    assert torch.equal(order, values.argsort(stable=True))
    assert offsets.tolist() == [0, *values.bincount(minlength=bound).cumsum(0).tolist()]


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_unlimited_fanout_matches_select(name):
    graph, receivers = build_indexed_graph(*EDGE_CASE_GRAPHS[name]), torch.randperm(EDGE_CASE_GRAPHS[name][1])
    sampled, selected = sample_neighbors(graph, receivers, NO_SAMPLING), graph.select(receivers)
    assert all(
        torch.equal(getattr(sampled, key), getattr(selected, key))
        for key in ("offsets", "senders", "weights")
    )


@pytest.mark.parametrize("fanout", [1, 3, 50])
@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_sample_is_without_replacement_and_independent_of_other_receivers(name, fanout):
    graph, receivers = build_indexed_graph(*EDGE_CASE_GRAPHS[name]), torch.randperm(EDGE_CASE_GRAPHS[name][1])
    sampled = sample_neighbors(graph, receivers, SamplingParameters(fanout, 12, 34), rescale=False)
    edges = sampled.weights[:, 0].long()
    assert torch.equal(sampled.degrees, graph.degrees[receivers].clamp(max=fanout))
    assert torch.equal(graph.receivers[edges], receivers[sampled.receivers])
    assert torch.equal(graph.senders[edges], sampled.senders)
    assert (edges.diff()[sampled.receivers.diff() == 0] > 0).all()
    individual_samples = [
        sample_neighbors(graph, receiver, SamplingParameters(fanout, 12, 34), rescale=False).weights
        for receiver in receivers.split(1)
    ]
    assert torch.equal(torch.cat(individual_samples), sampled.weights)


def test_edge_subsets_are_uniformly_distributed():
    node_count = 20_000
    graph = CsrGraph(torch.arange(node_count + 1).int() * 5, torch.arange(5).int().repeat(node_count), 5)
    subsets = Counter(
        map(
            tuple,
            sample_neighbors(graph, torch.arange(node_count), SamplingParameters(2, 7, 8))
            .senders.view(-1, 2)
            .tolist(),
        )
    )
    assert set(subsets) == set(combinations(range(5), 2))
    # Four standard deviations.
    assert all(abs(frequency - node_count / 10) < 170 for frequency in subsets.values())


@pytest.mark.parametrize("group", [-1, 3])
def test_out_of_range_group_raises(group):
    with pytest.raises(IndexError):
        CsrGraph.from_groups(torch.tensor([0, group]), 3)
