from functools import partial

import pytest
import torch

from gnn_runner.data.planetoid import load_planetoid
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import EGNNC, GAT, GCN, MLP, Chebyshev, ConstGAT, Sage
from gnn_runner.nn.subgraph import AdjacencyGraph
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.sampling import NO_SAMPLING
from tests.graphs import assert_same_with_gradients, make_citation_dataset

CPU = torch.device("cpu")
NETWORKS = {
    "gat": partial(GAT, output_heads=2),
    "const_gat": ConstGAT,
    "propagated gat": partial(GAT, propagation_steps=2),
    "gcn": GCN,
    "chebyshev": partial(Chebyshev, order=2),
    "sage": Sage,
    "sage pool": partial(Sage, aggregator="pool"),
    "mlp": MLP,
}
EGNN_C_OPTIONS = [
    {},
    {"directed": True},
    {"directed": True, "self_loops": False},
    {"normalization": "symmetric"},
]


@pytest.mark.parametrize("sparse_inputs", [True, False])
@pytest.mark.parametrize(
    ("build_model", "layers"),
    [(build_model, layers) for build_model in NETWORKS.values() for layers in (1, 2, 3)]
    + [(partial(GAT, skip=True), 3)]
    + [(partial(EGNNC, **options), layers) for options in EGNN_C_OPTIONS for layers in (1, 2)],
)
def test_subgraph_outputs_and_gradients_match_full_graph(build_model, layers, sparse_inputs):
    dataset, model = make_citation_dataset(), build_model(40, 3, layers=layers)
    (graph,) = dataset.graphs
    (batch,) = create_loader(model, dataset, CPU, sparse_inputs=sparse_inputs).load_split("train")
    assert isinstance(batch.inputs.x, CsrGraph) == sparse_inputs
    assert (batch.inputs.x.num_receivers if sparse_inputs else len(batch.inputs.x)) < graph.num_nodes
    assert torch.equal(batch.y, graph.y[graph.train_mask])
    parameters = list(model.parameters())
    expected = model(graph.x, graph.edge_index)[graph.train_mask]
    assert_same_with_gradients(batch.compute_logits(model), parameters, expected, parameters, tolerance=1e-5)


def test_extract_subgraph_of_path():
    path = CsrGraph.from_edge_index(torch.tensor([[0, 1, 2, 3], [1, 2, 3, 4]]), 5)
    nodes, (outer, inner), _ = AdjacencyGraph(path).extract_subgraph(torch.tensor([3]), [NO_SAMPLING] * 2)
    assert nodes.tolist() == [3, 2, 1]
    assert (outer.senders.tolist(), outer.receivers.tolist()) == ([1, 2], [0, 1])
    assert (inner.senders.tolist(), inner.receivers.tolist()) == ([1], [0])


def test_receptive_field_size_on_cora(real_data):
    real_data("planetoid/ind.cora.x")
    (batch,) = create_loader(GAT(1433, 7), load_planetoid("cora"), CPU).load_split("train")
    assert (batch.inputs.x.num_receivers, batch.inputs.graph[0].num_edges) == (1664, 4478)


@pytest.mark.parametrize("build_model", NETWORKS.values())
@pytest.mark.parametrize("use_subgraphs", [True, False])
def test_batch_tensors_are_on_device(build_model, use_subgraphs):
    (batch,) = create_loader(
        build_model(40, 3), make_citation_dataset(), torch.device("meta"), use_subgraphs=use_subgraphs
    ).load_split("val")
    graphs = [batch.inputs.x, *(batch.inputs.graph if use_subgraphs else [batch.inputs.graph])]
    tensors = [batch.y, batch.output_indices, *(t for g in graphs for t in (g.offsets, g.senders, g.weights))]
    assert all(tensor.is_meta for tensor in tensors if tensor is not None)


def test_in_place_model_does_not_modify_cached_inputs():
    class InPlaceModel(torch.nn.Module):
        def forward(self, x, edge_index):
            return x.add_(edge_index.add_(1).max())[:, :3]

    (batch,) = create_loader(InPlaceModel(), make_citation_dataset(), CPU).load_split("train")
    assert torch.equal(batch.compute_logits(InPlaceModel()), batch.compute_logits(InPlaceModel()))
