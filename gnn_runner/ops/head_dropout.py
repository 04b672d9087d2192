"""A projection with an independent dropout mask per head, which does not store the masked inputs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from gnn_runner.ops.functions import Launchers
from gnn_runner.ops.masks import LOW_32_BITS, DropoutMask

# Elements of masked input per block. A block fits in the CPU cache; on a GPU it bounds peak memory.
CPU_BLOCK_SIZE, GPU_BLOCK_SIZE = 2**20, 2**26


class DropoutMatmul(Function):
    @staticmethod
    def forward(ctx: Any, launchers: Launchers, x: Tensor, weight: Tensor, mask: DropoutMask) -> Tensor:
        ctx.arguments = launchers, mask
        ctx.save_for_backward(x, weight)
        return launch_forward(launchers, x, weight, mask)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (launchers, mask), (x, weight) = ctx.arguments, ctx.saved_tensors
        return None, *launch_backward(launchers, x, weight, mask, grad, ctx.needs_input_grad[1]), None


def launch_forward(launchers: Launchers, x: Tensor, weight: Tensor, mask: DropoutMask) -> Tensor:
    """Compute the transposed products: MKL is four times as fast with the narrow side on the left."""
    _, heads, width = weight.shape
    out, head_weights = x.new_empty(len(x), heads, width), weight.permute(1, 2, 0).contiguous()
    for rows, block_mask in _iterate_blocks(x, heads, mask):
        copies = launchers.multi_head_dropout(x[rows], heads, block_mask)
        out[rows] = head_weights.bmm(copies.permute(1, 2, 0)).permute(2, 0, 1)
    return out


def launch_backward(
    launchers: Launchers, x: Tensor, weight: Tensor, mask: DropoutMask, grad: Tensor, compute_input_grad: bool
) -> tuple[Tensor | None, Tensor]:
    """Return the gradient of `x` if `compute_input_grad`, and that of `weight`."""
    grad, heads, head_weights = grad.contiguous(), weight.shape[1], weight.permute(1, 2, 0).contiguous()
    grad_x = x.new_empty(x.shape) if compute_input_grad else None
    grad_weight = torch.zeros_like(head_weights)
    for rows, block_mask in _iterate_blocks(x, heads, mask):
        copies = launchers.multi_head_dropout(x[rows], heads, block_mask).transpose(0, 1)
        grad_weight.baddbmm_(grad[rows].permute(1, 2, 0), copies)
        if grad_x is not None:
            # The product is not float32 if the backward pass runs under autocast.
            grad_copies = grad[rows].transpose(0, 1).bmm(head_weights).float().transpose(0, 1)
            masked = launchers.multi_head_dropout(grad_copies.flatten(1), 1, block_mask)
            torch.sum(masked.view(grad_copies.shape), 1, out=grad_x[rows])
    return grad_x, grad_weight.permute(2, 0, 1)


def _iterate_blocks(x: Tensor, heads: int, mask: DropoutMask) -> Iterator[tuple[slice, DropoutMask]]:
    """Yield each block's row slice, and `mask` offset to the block's first element."""
    row_size = heads * x.shape[1]
    block_rows = max(64, (CPU_BLOCK_SIZE if x.is_cpu else GPU_BLOCK_SIZE) // max(1, row_size))
    for start_index in range(0, len(x), block_rows):
        yield (
            slice(start_index, start_index + block_rows),
            mask._replace(shift=(mask.shift + start_index * row_size) & LOW_32_BITS),
        )
