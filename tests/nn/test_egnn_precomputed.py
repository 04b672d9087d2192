import pytest
import torch
from torch.nn import functional

from gnn_runner.nn import EGNNC
from gnn_runner.nn.egnn.precomputed import ExplicitConvolution, PropagatedFeatures
from tests.graphs import make_simple_edges

CPU, NODE_COUNT = torch.device("cpu"), 40


def create_inputs(edge_count, channel_count):
    """Create a graph with two kinds of nodes, and each edge in one channel."""
    edge_index = make_simple_edges(NODE_COUNT, edge_count)
    edge_attr = functional.one_hot(edge_index.sum(0) % channel_count, channel_count).float()
    return torch.randn(2, 5)[torch.randint(2, (NODE_COUNT,))], edge_index, edge_attr


def assert_matches_factored_formula(model, prepared, inputs, differentiated):
    outputs = []
    for compute_output in (lambda: prepared.call_model(model), lambda: model(*inputs)):
        torch.manual_seed(0)
        outputs.append(compute_output())
    torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(out.square().sum(), differentiated) for out in outputs]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("edge_count", "channel_count", "options", "expected_types"),
    [
        (40, 10, {}, [PropagatedFeatures, ExplicitConvolution]),
        (40, 10, {"normalization": "row", "layers": 3}, [PropagatedFeatures, ExplicitConvolution]),
        (40, 2, {}, [ExplicitConvolution]),
        (0, 2, {}, [ExplicitConvolution]),
    ],
)
def test_precomputed_blocks_match_factored_formula(edge_count, channel_count, options, expected_types):
    model = EGNNC(5, 3, channel_count, hidden=4, self_loops="used", **options)
    inputs = create_inputs(edge_count, channel_count)
    prepared = model.prepare_inputs(*inputs, CPU)
    assert [type(block) for block in prepared.graph.training_blocks] == expected_types
    assert_matches_factored_formula(model, prepared, inputs, [*model.parameters()])
    embeddings = prepared.call_function(model.compute_embeddings)
    torch.testing.assert_close(embeddings, model.compute_embeddings(*inputs[:2], edge_attr=inputs[2]))


@pytest.mark.parametrize("options", [{}, {"dropout": 0.5}, {"attention_dropout": 0.5}])
def test_dropout_and_feature_gradients_use_every_row(options):
    model, inputs = EGNNC(5, 3, 10, hidden=4, self_loops="used", **options), create_inputs(40, 10)
    differentiated = [*model.parameters()] if options else [inputs[0].requires_grad_()]
    assert_matches_factored_formula(model, model.prepare_inputs(*inputs, CPU), inputs, differentiated)
