"""A small graph with relations, for comparisons with dense formulas."""

import torch

NODE_COUNT, RELATIONS = 9, ["card", "wire", "cash"]


def make_typed_graph():
    """Return `x`, `edge_index` and `edge_type`, with parallel edges, self-loops and an isolated last node."""
    edge_index = torch.randint(NODE_COUNT - 1, (2, 30))
    edge_index[1, : NODE_COUNT - 1] = torch.arange(NODE_COUNT - 1)
    edge_index = torch.cat([edge_index, edge_index[:, :5], torch.tensor([[2], [2]])], 1)
    return torch.randn(NODE_COUNT, 5), edge_index, torch.randint(len(RELATIONS), edge_index.shape[1:])


def count_typed_edges(edge_index, edge_type, weights=None):
    """Return the float64 `[relation, receiver, sender]` edge counts, or sums of `weights`."""
    counts = torch.zeros(len(RELATIONS), NODE_COUNT, NODE_COUNT, dtype=torch.float64)
    weights = torch.ones(len(edge_type)) if weights is None else weights
    return counts.index_put((edge_type, *edge_index.flip(0)), weights.double(), accumulate=True)


def randomize_biases(model):
    """Return `model` with biases that differ from 0."""
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.5)
    return model
