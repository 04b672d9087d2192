"""Values whose tensors stay on the device until the host reads many of them in one transfer."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor


class DeferredValue(NamedTuple):
    """Represents `compute(*arguments)`, which `read_values` calls with CPU copies of `arguments`."""

    compute: Callable[..., float]
    arguments: Sequence[Tensor]


def read_values(values: Sequence[DeferredValue]) -> list[float]:
    """Compute `values`, whose arguments are on one device, with one device-to-host transfer."""
    tensors = iter(copy_to_host([tensor for value in values for tensor in value.arguments]))
    return [compute(*islice(tensors, len(arguments))) for compute, arguments in values]


def copy_to_host(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Copy tensors from one device to the CPU in a single transfer. Integers must be below 2**53."""
    if not tensors or tensors[0].is_cpu:
        return tensors
    buffer = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu()
    chunks = buffer.split([tensor.numel() for tensor in tensors])
    return [chunk.view(tensor.shape).to(tensor.dtype) for chunk, tensor in zip(chunks, tensors, strict=True)]
