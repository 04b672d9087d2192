"""Rejects a model whose parameters would not fit in memory during training, before they are allocated."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from gnn_runner.errors import InputError
from gnn_runner.memory import get_available_memory, get_worker_memory

TENSOR_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)
# The weights, their gradients and Adam's two moment estimates.
COPY_COUNT = 4
# A smaller model is built directly, because measuring it first would take longer.
MIN_CHECKED_BYTES = 128_000_000


class _LimitExceeded(BaseException):
    """Not an `Exception`, so that it passes through the error handlers of constructors."""

    def __init__(self, required_bytes: int) -> None:
        self.required_bytes = required_bytes


def build_within_memory(build_model: Callable[[], nn.Module], size_options: str) -> nn.Module:
    """Return `build_model()`. If it does not fit, raise `InputError` that names `size_options`."""
    with suppress(_LimitExceeded), _AllocationLimit(MIN_CHECKED_BYTES):
        return build_model()
    available_bytes = get_available_memory() + get_worker_memory()
    try:
        # A constructor that reads tensor values fails on the meta device, and is limited in the real build.
        with suppress(Exception), torch.device("meta"), _AllocationLimit(available_bytes):
            build_model()
        with _AllocationLimit(available_bytes):
            return build_model()
    except _LimitExceeded as error:
        raise InputError(
            "The model's parameters, gradients and optimizer state need at least "
            f"{error.required_bytes / 1e9:,.1f} GB, and {available_bytes / 1e9:,.1f} GB are free. "
            f"Decrease {size_options}."
        ) from None


class _AllocationLimit(TorchFunctionMode):
    """Raises `_LimitExceeded` before `COPY_COUNT` copies of all new tensors would exceed `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self._max_bytes, self._required_bytes = max_bytes, 0

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function in TENSOR_FACTORIES:
            shape = kwargs.get("size", args[0] if len(args) == 1 else args)
            placeholder = torch.empty(shape, dtype=kwargs.get("dtype"), device="meta")
            self._required_bytes += COPY_COUNT * placeholder.nbytes
            if self._required_bytes > self._max_bytes:
                raise _LimitExceeded(self._required_bytes)
        return function(*args, **kwargs)
