"""The normalization, residual connection and feed-forward network around one hidden convolution."""

from typing import final

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnn_runner import ops
from gnn_runner.nn.arguments import Norm, StackOptions
from gnn_runner.nn.layer import LinearLayer
from gnn_runner.nn.projection import Features, ResettableModule, create_glorot_parameter, project_features
from gnn_runner.ops import CsrGraph
from gnn_runner.ops.activation import Activation, BatchNormArguments, add_terms


@final
class BatchNorm(nn.BatchNorm1d):
    """Apply batch normalization. A single row has no variance, so it uses the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        return functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, training=False, eps=self.eps
        )

    def register_batch(self, row_count: int) -> BatchNormArguments:
        """Count a batch of `row_count` rows as `forward` does, and return the arguments that normalize it."""
        mean, variance, batch_count = self.running_mean, self.running_var, self.num_batches_tracked
        assert mean is not None and variance is not None and batch_count is not None
        assert self.momentum is not None
        if training := self.training and row_count > 1:
            batch_count.add_(1)
        return BatchNormArguments(mean, variance, self.weight, self.bias, training, self.momentum, self.eps)


def create_norm(norm: Norm, width: int) -> nn.Module:
    """Create the normalization of `[num_nodes, width]` that `model.norm` names."""
    return {"none": nn.Identity, "layer": nn.LayerNorm, "batch": BatchNorm}[norm](width)


def normalize_and_activate(
    x: Tensor,
    norm: nn.Module,
    activation: Activation | None,
    dropout: float = 0.0,
    *,
    residual: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Call `ops.activate` with any result of `create_norm` as its `norm`."""
    if isinstance(norm, nn.Identity):
        return ops.activate(x, activation, dropout, residual=residual, bias=bias)
    x = add_terms(x, residual, bias)
    if isinstance(norm, BatchNorm) and norm.momentum is not None:
        return ops.activate(x, activation, dropout, norm=norm.register_batch(len(x)))
    return ops.activate(norm(x), activation, dropout)


def select_first_rows(x: Tensor, row_count: int) -> Tensor:
    """Return the first `row_count` rows of `x`, which on a subgraph are a later layer's receivers."""
    # The backward pass of a full slice would copy the gradient.
    return x if len(x) == row_count else x[:row_count]


@final
class Block(ResettableModule):
    """Hold a hidden convolution and the parameters around it. `LayerStack` calls the convolution.

        default:     h' = dropout(f(norm(conv(h) + r)))
        pre_norm:    h' = dropout(f(conv(norm(h)))) + r

    r is the residual, and f the activation or the feed-forward network.

    Args:
        in_channels: The width of h.
        out_channels: The width of h'.
        residual_channels: The width of the residual's source, or None for no residual.
        is_last: With `pre_norm`, h' is also normalized, because the output layer reads it.
    """

    def __init__(
        self,
        conv: nn.Module,
        in_channels: int,
        out_channels: int,
        residual_channels: int | None,
        options: StackOptions,
        *,
        is_last: bool,
    ) -> None:
        super().__init__()
        self.conv, self.pre_norm, self.dropout = conv, options.pre_norm, options.hidden_dropout
        self.activation = options.activation
        self.norm = create_norm(options.norm, in_channels if options.pre_norm else out_channels)
        self.has_residual = residual_channels is not None
        # The convolution or the normalization has the bias.
        self.residual_weight = (
            create_glorot_parameter(
                residual_channels, out_channels, fan_in=residual_channels, fan_out=out_channels
            )
            if residual_channels and (options.residual == "linear" or residual_channels != out_channels)
            else None
        )
        self.feed_forward = (
            nn.ModuleList(LinearLayer(out_channels, out_channels) for _ in range(2))
            if options.feed_forward
            else None
        )
        self.output_norm = create_norm(options.norm, out_channels) if options.pre_norm and is_last else None

    def normalize_input(self, x: Features) -> Features:
        """Return the convolution's input."""
        return self.norm(x) if self.pre_norm else x

    def forward(self, out: Tensor, source: Features | None) -> Tensor:
        """Compute h' from the convolution's output and the residual's source."""
        rate, residual = self.dropout * self.training, self._compute_residual(out, source)
        if self.pre_norm:
            out = add_terms(self._transform(out, rate), residual, None)
            return out if self.output_norm is None else self.output_norm(out)
        if self.feed_forward is None:
            return normalize_and_activate(out, self.norm, self.activation, rate, residual=residual)
        return self._transform(self.norm(add_terms(out, residual, None)), rate)

    def _compute_residual(self, out: Tensor, source: Features | None) -> Tensor | None:
        if source is None or not self.has_residual:
            return None
        weight: Tensor | None = self.residual_weight
        if isinstance(source, Tensor) and source.layout != torch.strided:
            source = CsrGraph.from_matrix(source)
        if isinstance(source, Tensor):
            source = select_first_rows(source, len(out))
            if weight is None:
                return source
        elif weight is None:
            weight = torch.eye(out.shape[1], dtype=out.dtype, device=out.device)
        return select_first_rows(project_features(source, weight), len(out))

    def _transform(self, x: Tensor, rate: float) -> Tensor:
        if self.feed_forward is None:
            return ops.activate(x, self.activation, rate)
        first, second = self.feed_forward
        return ops.dropout(second(ops.activate(ops.dropout(first(x, ()), rate), self.activation), ()), rate)
