import copy

import pytest
import torch
from torch import nn

from gnn_runner import ops
from gnn_runner.nn.block import create_norm, normalize_and_activate
from gnn_runner.ops.activation import ACTIVATIONS
from tests.graphs import assert_same_with_gradients


@pytest.fixture(autouse=True)
def use_kernel_on_small_inputs(monkeypatch):
    monkeypatch.setattr("gnn_runner.ops.activation.MIN_KERNEL_VALUES", 1)


@pytest.mark.parametrize("dropout", [0.0, 0.4])
@pytest.mark.parametrize("activation", [None, "relu", "elu", "tanh"])
@pytest.mark.parametrize(
    ("norm_name", "training", "shape"),
    [
        ("none", True, (13, 19)),
        ("none", True, (0, 3)),
        ("layer", True, (5, 16)),
        ("batch", True, (13, 35)),
        ("batch", True, (1, 3)),
        ("batch", False, (13, 3)),
    ],
)
def test_fused_steps_match_separate_steps(norm_name, training, shape, activation, dropout):
    norm = create_norm(norm_name, shape[1]).train(training)
    for tensor in norm.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) + 0.5)
    expected_norm = copy.deepcopy(norm)
    x, residual, bias = inputs = [torch.randn(size, requires_grad=True) for size in (shape, shape, shape[1:])]
    torch.manual_seed(1)
    actual = normalize_and_activate(x, norm, activation, dropout, residual=residual, bias=bias)
    torch.manual_seed(1)
    function = ACTIVATIONS.get(activation, nn.Identity())
    expected = ops.dropout(function(expected_norm(x + residual + bias)), dropout)
    assert_same_with_gradients(
        actual, [*inputs, *norm.parameters()], expected, [*inputs, *expected_norm.parameters()]
    )
    torch.testing.assert_close(norm.state_dict(), expected_norm.state_dict())


@pytest.mark.parametrize("activation", ["relu", "elu"])
def test_kernel_has_float32_precision_and_propagates_nan(activation):
    magnitudes = torch.cat([torch.logspace(-20, 20, 400), torch.tensor([0, torch.inf, torch.nan])])
    x = torch.stack([magnitudes, -magnitudes], dim=1)
    actual = ops.activate(x, activation, bias=torch.zeros(2))
    torch.testing.assert_close(actual, ACTIVATIONS[activation](x), rtol=1e-6, atol=0, equal_nan=True)


def test_result_is_independent_of_thread_count():
    x, results = torch.randn(37, 9001).T.requires_grad_(), []
    original_thread_count = torch.get_num_threads()
    try:
        for thread_count in 1, 2:
            torch.set_num_threads(thread_count)
            torch.manual_seed(1)
            out = ops.activate(x, "elu", 0.5)
            results.append((out, *torch.autograd.grad(out, x, x)))
    finally:
        torch.set_num_threads(original_thread_count)
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_broadcast_operands_use_separate_steps():
    x, residual, bias = torch.randn(4, 3), torch.randn(1, 3), torch.randn(1)
    actual = ops.activate(x, "relu", residual=residual, bias=bias)
    torch.testing.assert_close(actual, (x + residual + bias).relu())
