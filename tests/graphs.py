"""Small graphs and datasets for tests, including edge cases of sparse code."""

import torch
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset, create_split_masks


def make_random_edges(nodes, edges, seed=0):
    return torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(seed), device="cpu")


def make_simple_edges(nodes, edges, seed=0):
    """Return undirected edges without parallel edges or self-loops."""
    pairs = make_random_edges(nodes, edges, seed)
    pairs = pairs[:, pairs[0] != pairs[1]]
    return torch.cat([pairs, pairs.flip(0)], dim=1).unique(dim=1)


_SPOKES = torch.stack([torch.arange(1, 300), torch.zeros(299, dtype=torch.long)])

# name: (edge_index, nodes)
EDGE_CASE_GRAPHS = {
    "no edges": (torch.empty(2, 0, dtype=torch.long), 4),
    "one node": (torch.tensor([[0], [0]]), 1),
    "isolated nodes": (torch.tensor([[1, 3, 3], [3, 1, 4]]), 7),
    "hub": (torch.cat([_SPOKES, _SPOKES.flip(0)], dim=1), 300),
    "repeated edges": (torch.tensor([[0, 0, 0, 2, 2, 1], [1, 1, 1, 1, 0, 2]]), 3),
    "self-loops": (torch.tensor([[0, 1, 1, 2, 0], [0, 1, 1, 0, 2]]), 4),
    "random": (make_random_edges(40, 200), 40),
}


def to_dense_adjacency(edge_index, nodes):
    """Return the float64 `[receiver, sender]` matrix of edge counts."""
    ones = torch.ones(edge_index.shape[1], dtype=torch.float64)
    return ones.new_zeros(nodes, nodes).index_put_((edge_index[1], edge_index[0]), ones, accumulate=True)


def assert_same_with_gradients(actual, actual_inputs, expected, expected_inputs, tolerance=1e-4):
    options = {"rtol": tolerance, "atol": tolerance, "check_dtype": False}
    torch.testing.assert_close(actual, expected, **options)
    upstream = torch.randn_like(actual)
    torch.testing.assert_close(
        torch.autograd.grad(actual, actual_inputs, upstream),
        torch.autograd.grad(expected, expected_inputs, upstream.to(expected.dtype)),
        **options,
    )


def make_protein_dataset(graphs_per_split=(4, 2, 2), seed=0):
    """Return a small inductive, multi-label dataset in which every seventh node has no labels."""
    generator = torch.Generator().manual_seed(seed)
    graphs = []
    for split, count in enumerate(graphs_per_split):
        for _ in range(count):
            nodes = 30 + 5 * len(graphs)
            x = torch.randn(nodes, 6, generator=generator)
            y = (x[:, :3] > 0).float()
            y[::7] = torch.nan
            edge_index = make_simple_edges(nodes, 40, seed + len(graphs))
            graphs.append(
                Data(x=x, edge_index=edge_index, y=y, **create_split_masks(torch.full((nodes,), split)))
            )
    return Dataset(tuple(graphs), "multilabel", ("a", "b", "c"))


def make_citation_dataset(nodes=200, seed=0):
    """Return a small transductive dataset with sparse features and few labels."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.rand(nodes, 40, generator=generator) * (torch.rand(nodes, 40, generator=generator) < 0.1)
    split = torch.tensor([0] * 8 + [1] * 20 + [2] * 20 + [-1] * (nodes - 48))
    split = split[torch.randperm(nodes, generator=generator)]
    y = torch.randint(3, (nodes,), generator=generator)
    graph = Data(x=x, edge_index=make_random_edges(nodes, 2 * nodes, seed), y=y, **create_split_masks(split))
    return Dataset((graph,), "multiclass", ("a", "b", "c"), directed=True)
