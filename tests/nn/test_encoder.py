import pytest
import torch

from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import (
    BUILT_IN_NETWORKS,
    GCN,
    GATLayer,
    GraphHead,
    LinearLayer,
    Network,
    get_encoder,
    get_first_layer,
)
from gnn_runner.nn.encoder import Stage
from gnn_runner.nn.layer import select_receivers
from tests.graphs import make_citation_dataset, make_random_edges

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", BUILT_IN_NETWORKS)
def test_output_width_and_hop_count_describe_forward(name):
    encoder = BUILT_IN_NETWORKS[name](4, 16, layers=2)
    path = torch.stack([torch.arange(11), torch.arange(1, 12)])
    x = torch.randn(12, 4, requires_grad=True)
    out = encoder(x, torch.cat([path, path.flip(0)], 1))
    assert out.shape == (12, encoder.output_width)
    (gradient,) = torch.autograd.grad(out[0].sum(), x)
    assert encoder.hop_count in (None, int(gradient.any(1).nonzero().max()))


def test_custom_module_is_adapted_without_changing_state_dict():
    class EdgeModel(torch.nn.Linear):
        def forward(self, x, edge_index, edge_attr):
            return super().forward(x)

    model = GraphHead(EdgeModel(4, 6), 6, 2)
    encoder = get_encoder(model)
    assert (encoder.hop_count, encoder.relative_cost, encoder.get_stages()) == (None, None, [])
    assert "Use a built-in network" in encoder.get_sampling_error()
    inputs = encoder.prepare_inputs(torch.ones(3, 4), make_random_edges(3, 5), torch.ones(5, 2), CPU)
    assert list(inputs.kwargs) == ["edge_attr"]
    assert [key for key in model.state_dict() if "network" in key] == ["network.weight", "network.bias"]
    assert get_first_layer(model) is model.network


def test_input_projection_keeps_self_loops_of_convolution():
    projection, conv = LinearLayer(4, 5), GATLayer(5, 3)
    x, edge_index = torch.randn(6, 4), make_random_edges(6, 5)
    expected = conv(projection(x, edge_index).relu(), edge_index)
    torch.testing.assert_close(Network([projection, conv], "relu")(x, edge_index), expected)


def test_encoder_without_stages_receives_full_graph():
    class FullGraphNetwork(Network):
        def get_stages(self):
            return []

    model = FullGraphNetwork([GATLayer(40, 3)], "relu")
    (batch,) = create_loader(model, make_citation_dataset(), CPU, sparse_inputs=False).load_split("train")
    assert (len(batch.inputs.x), len(batch.compute_logits(model))) == (200, 8)


def test_layerwise_inference_passes_skip_features(monkeypatch):
    class InitialResidualNetwork(Network):
        def compute(self, x, hops):
            first, second, third = self.layers
            initial = first(x, hops[:1])
            return third(second(initial, hops[1:2]), hops[2:]) + select_receivers(hops[2], initial)

        def get_stages(self):
            first, second, third = self.layers
            last = Stage(lambda x, hops, initial: third(x, hops) + initial, 1, 1, skip_sources=(0,))
            return [Stage(first, 1, 1), Stage(second, 1, 1), last]

    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 64 * 20)
    dataset, model = (
        make_citation_dataset(),
        InitialResidualNetwork(GCN(40, 3, layers=3, hidden=3).layers, "relu"),
    )
    (graph,), (batch,) = dataset.graphs, create_loader(model, dataset, CPU, layerwise=True).load_split("val")
    assert batch.is_layerwise
    torch.testing.assert_close(batch.compute_logits(model), model(graph.x, graph.edge_index)[graph.val_mask])
