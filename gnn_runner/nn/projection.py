"""Dropout followed by a linear map, on dense or sparse node features."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.ops import CsrGraph

# A sparse feature matrix is a `CsrGraph` in which each node receives from its non-zero columns.
Features = Tensor | CsrGraph


def create_glorot_parameter(*shape: int, fan_in: int, fan_out: int) -> nn.Parameter:
    """Create a parameter of `shape` with Glorot uniform initialization."""
    if min(shape) < 0:
        raise InputError("Channel counts must not be negative: lazy initialization with -1 is not supported.")
    bound = math.sqrt(6 / (fan_in + fan_out))
    parameter = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
    vars(parameter)["glorot_bound"] = bound
    return parameter


class ResettableModule(nn.Module):
    """Implement `reset_parameters` for biases, Glorot parameters and submodules that have that method."""

    # Kept in the module, because `copy.deepcopy` drops the attributes of a parameter.
    _glorot_bounds: Mapping[str, float] = {}

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        if (bound := getattr(param, "glorot_bound", None)) is not None:
            self._glorot_bounds = {**self._glorot_bounds, name: bound}

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Initialize all parameters again, from the same distributions as the constructor."""
        for name, parameter in self.named_parameters(recurse=False):
            self.initialize_parameter(name, parameter)
        _reset_submodules(self)

    def initialize_parameter(self, name: str, parameter: Tensor) -> None:
        """Initialize one of the module's own parameters in place. Override it for other distributions."""
        if name in self._glorot_bounds:
            parameter.uniform_(-self._glorot_bounds[name], self._glorot_bounds[name])
        elif name.endswith("bias"):
            parameter.zero_()
        else:
            raise NotImplementedError(f"{type(self).__name__} must override initialize_parameter for {name}.")


def _reset_submodules(module: nn.Module) -> None:
    for child in module.children():
        if reset_parameters := getattr(child, "reset_parameters", None):
            reset_parameters()
        elif list(child.parameters(recurse=False)):
            raise NotImplementedError(
                f"{type(child).__name__} has parameters but no reset_parameters method."
            )
        else:
            _reset_submodules(child)


def densify_features(x: Any) -> Any:
    """Convert a layer's input with its `to_dense` method, or return it unchanged if it has none."""
    return x.to_dense() if hasattr(x, "to_dense") else x


def count_nodes(x: Features) -> int:
    """Return the number of rows of `x`."""
    return x.num_receivers if isinstance(x, CsrGraph) else x.shape[0]


def select_rows(x: Features, nodes: Tensor) -> Features:
    """Return the rows `nodes` of `x`."""
    return x.select(nodes) if isinstance(x, CsrGraph) else x.index_select(0, nodes)


def project_features(x: Features, weight: Tensor, dropout: float = 0.0, heads: int = 1) -> Tensor:
    """Compute `dropout(x) @ weight`, of shape `[num_nodes, out_channels]`.

    Args:
        x: `[num_nodes, in_channels]`.
        weight: `[in_channels, out_channels]`.
        heads: The number of equal groups of output columns. Each has its own dropout mask over `x`.
    """
    in_channels = len(weight)
    if dropout == 0:
        heads = 1
    if isinstance(x, CsrGraph):
        entries = x.get_weights(weight.dtype)
        if dropout:
            entries = ops.multi_head_dropout(entries, dropout, heads).squeeze(2)
        return ops.spmm(x, entries, weight.view(in_channels, heads, -1)).flatten(1)
    if heads == 1:
        return ops.matmul(ops.dropout(x, dropout), weight)
    return ops.dropout_matmul(x, weight.view(in_channels, heads, -1), dropout).flatten(1)
