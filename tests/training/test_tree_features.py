import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.training.tree_features import FeatureOptions, FeatureSpec


def build_matrix(graph, *, directed=True, dataset_fields=None, **options):
    row_count = graph.ends.shape[1] if "ends" in graph else len(graph.x)
    graph.update({"y": torch.zeros(row_count, 1), **create_split_masks(torch.zeros(row_count))})
    dataset = Dataset((graph,), "regression", ("y",), directed=directed, **dataset_fields or {})
    return FeatureSpec.fit(dataset, FeatureOptions(**options)).build_matrix(graph)


def test_node_features_aggregate_both_directions():
    graph = Data(
        x=torch.tensor([[1.0], [10.0], [100.0]]),
        edge_index=torch.tensor([[0, 1, 2], [2, 2, 0]]),
        edge_attr=torch.tensor([[2.0], [4.0], [8.0]]),
    )
    assert build_matrix(graph).tolist() == [
        [1, 1, 100, 8, 1, 100, 2],
        [10, 0, 0, 0, 1, 100, 4],
        [100, 2, 5.5, 3, 1, 1, 8],
    ]
    assert build_matrix(graph, hops=0).equal(graph.x)


@pytest.mark.parametrize("relation", ["auto", "kind"])
def test_two_hops_per_relation_match_dense_formula(relation):
    generator = torch.Generator().manual_seed(0)
    x, edge_index = torch.randn(12, 2, generator=generator), torch.randint(12, (2, 70), generator=generator)
    edge_type = torch.arange(70) % 2
    graph = Data(x=x, edge_index=edge_index, edge_attr=edge_type[:, None].float())
    fields = {"edge_categories": {"kind": [0]}}
    if relation == "auto":
        graph.edge_type, fields["relations"] = edge_type, ("a", "b")
    adjacencies = [
        torch.zeros(12, 12).index_put_(tuple(edges[:, edge_type == index]), torch.ones(35), accumulate=True)
        for index in (0, 1)
        for edges in (edge_index.flip(0), edge_index)
    ]

    def compute_expected(hop_count):
        columns = []
        for adjacency in adjacencies:
            degrees = adjacency.sum(1, keepdim=True)
            weights, values = adjacency / degrees.clamp(min=1), x.where(adjacency[:, :, None] > 0, torch.nan)
            aggregates = [
                weights @ x,
                values.nan_to_num(-torch.inf).amax(1),
                values.nan_to_num(torch.inf).amin(1),
                x - weights @ x,
            ]
            columns += [degrees, *(aggregate.where(degrees > 0, 0) for aggregate in aggregates)]
            columns += [weights @ compute_expected(1)] if hop_count == 2 else []
        return torch.cat(columns, 1)

    matrix = build_matrix(graph, dataset_fields=fields, hops=2, aggregates="all", relation=relation)
    assert_close(matrix, torch.cat([x, compute_expected(2)], 1))


def create_device_graph(**fields):
    """Return accounts 0 and 1 on device 3, and account 2 on device 4. Column 1 marks the devices."""
    return Data(
        x=torch.tensor([[1.0, 0], [3, 0], [8, 0], [0, 1], [0, 1]]),
        edge_index=torch.tensor([[0, 1, 2], [3, 3, 4]]),
        edge_type=torch.zeros(3, dtype=torch.long),
        **fields,
    )


TYPED_FIELDS = {"level": "row", "node_types": ("account", "device"), "relations": ("device",)}


def test_typed_graph_has_two_hops_and_omits_empty_paths_and_constant_columns():
    graph = create_device_graph(ends=torch.tensor([[0, 1, 2]]), row_attr=torch.empty(3, 0))
    expected = [[1, 0, 1, 2, 2], [3, 0, 1, 2, 2], [8, 0, 1, 1, 8]]
    assert build_matrix(graph, dataset_fields=TYPED_FIELDS).tolist() == expected


def test_window_neighbors_replace_edges_that_the_snapshot_lacks():
    graph = create_device_graph(
        ends=torch.tensor([[5, 6, 7]]),
        row_attr=torch.tensor([[7.0], [8], [9]]),
        neighbors=torch.tensor([4, 3]),
        neighbor_offsets=torch.tensor([[0, 1], [1, 1], [1, 2]]),
    )
    graph.x = torch.cat([graph.x, torch.zeros(3, 2)])
    expected = [[0, 0, 1, 1, 8, 7], [0, 0, 0, 0, 0, 8], [0, 0, 1, 2, 2, 9]]
    assert build_matrix(graph, dataset_fields=TYPED_FIELDS).tolist() == expected
