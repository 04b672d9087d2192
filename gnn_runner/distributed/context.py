"""Collective operations among the ranks that train one run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor, distributed

from gnn_runner.errors import InputError


class RankLostError(InputError):
    """Raised when a collective operation fails."""

    def __init__(self) -> None:
        super().__init__(
            "Another rank has exited or is not responding. If it failed, its output has the error. "
            "Repeat the command to resume."
        )


@dataclass(frozen=True)
class DistributedContext:
    """Identifies this process in torch's default process group.

    All ranks must call the collective methods in the same order. With `world_size=1` they do not communicate.
    """

    rank: int = 0
    world_size: int = 1

    def get_shard(self, items: Any) -> Any:
        """Return this rank's strided slice of a sequence or a tensor. It can be empty."""
        return items[self.rank :: self.world_size]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Overwrite `tensor` in place with its sum over all ranks, and return it."""
        if self.world_size > 1:
            with translate_distributed_errors():
                distributed.all_reduce(tensor)
        return tensor

    def broadcast_tensor(self, tensor: Tensor) -> Tensor:
        """Overwrite `tensor` in place with its value on rank 0, and return it."""
        if self.world_size > 1:
            with translate_distributed_errors():
                distributed.broadcast(tensor, 0)
        return tensor

    def broadcast_floats(self, values: list[float]) -> list[float]:
        """Return the `values` of rank 0. All ranks must pass the same number of values."""
        if self.world_size == 1:
            return values
        return self.broadcast_tensor(torch.tensor(values, dtype=torch.float64)).tolist()

    def broadcast_bytes(self, content: bytes = b"") -> bytes:
        """Return the `content` of rank 0."""
        if self.world_size == 1:
            return content
        length = int(self.broadcast_tensor(torch.tensor(len(content))))
        buffer = bytearray(length if self.rank else content)
        if length:
            self.broadcast_tensor(torch.frombuffer(buffer, dtype=torch.uint8))
        return bytes(buffer)

    def all_reduce_gradients(self, parameters: Sequence[Tensor]) -> None:
        """Sum the gradients of `parameters` over all ranks, in one flat buffer.

        A gradient that is None on every rank stays None, so that its parameter gets no weight decay.
        """
        if self.world_size == 1:
            return
        use_counts = self.all_reduce(torch.tensor([int(p.grad is not None) for p in parameters]))
        used = list(compress(parameters, use_counts.tolist()))
        gradients = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in used]
        totals = self.all_reduce(torch.cat(gradients)).split([p.numel() for p in used])
        for parameter, total in zip(used, totals, strict=True):
            parameter.grad = total.view_as(parameter).to(parameter.dtype)

    def map_and_gather[T](
        self, function: Callable[[T], Tensor], items: Sequence[T], row_counts: Sequence[int]
    ) -> Tensor:
        """Apply `function` to this rank's shard of `items`, and concatenate the results of all ranks.

        `function(items[i])` must have the shape `[row_counts[i], width]`.
        """
        if len(items) == 1:
            return function(items[0])
        # A rank with an empty shard would not know `width`, so every rank then computes all items.
        context = self if len(items) >= self.world_size else SINGLE_PROCESS
        output, slices = torch.empty(0), None
        for index in context.get_shard(range(len(items))):
            result = function(items[index])
            if slices is None:
                output = result.new_zeros(sum(row_counts), result.shape[1])
                slices = output.split(list(row_counts))
            slices[index].copy_(result)
        return context.all_reduce(output)


SINGLE_PROCESS = DistributedContext()


@contextmanager
def translate_distributed_errors() -> Iterator[None]:
    """Raise `RankLostError` instead of the `RuntimeError` of a failed collective operation."""
    try:
        yield
    except RuntimeError as error:
        raise RankLostError from error
