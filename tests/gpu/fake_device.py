"""A fake non-CPU device, for machines without a GPU.

Its tensors report the device "meta" and wrap a CPU tensor. Plain meta or fake tensors would fail at the first
`unique` or `nonzero`, which graph preparation may call and a training step may not.
"""

import traceback
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from gnn_runner.storage import PACKAGE_DIRECTORY

DEVICE = torch.device("meta")
aten = torch.ops.aten
INDEXING = aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default


class WrongDeviceError(Exception):
    pass


class FakeDeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, cpu_tensor):
        layout = {
            "strides": cpu_tensor.stride(),
            "storage_offset": cpu_tensor.storage_offset(),
            "dtype": cpu_tensor.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, cpu_tensor.shape, device=DEVICE, **layout)
        tensor.cpu_tensor = cpu_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *call):
        raise WrongDeviceError("This tensor has outlived its FakeDeviceMode.")


class FakeDeviceMode(TorchDispatchMode):
    """Rejects operations that mix devices, and records synchronizations and draws from the CPU generator."""

    def __init__(self):
        super().__init__()
        self.synchronizations, self.host_draws = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        is_input_on_device = any(tensor.is_meta for tensor in tensors)
        is_output_on_device = kwargs["device"] == DEVICE if kwargs.get("device") else is_input_on_device
        if not (is_input_on_device or is_output_on_device):
            if torch.Tag.nondeterministic_seeded in operation.tags:
                self.host_draws.append(operation)
            return operation(*args, **kwargs)
        if any(tensor.is_meta and not isinstance(tensor, FakeDeviceTensor) for tensor in tensors):
            raise WrongDeviceError(f"{operation} has a tensor that was just copied from Python values.")
        # As on CUDA, a zero-dimensional tensor may stay on the CPU.
        if is_input_on_device and any(tensor.is_cpu and tensor.dim() for tensor in tensors):
            raise WrongDeviceError(f"{operation} has a tensor that was left on the CPU.")
        is_copy = operation is aten._to_copy.default and is_input_on_device != is_output_on_device
        if is_copy or requires_synchronization(operation, args, kwargs):
            self.synchronizations.append(f"{operation} at {get_package_location()}")

        cpu_args, cpu_kwargs = tree_map_only(
            FakeDeviceTensor, lambda tensor: tensor.cpu_tensor, (args, kwargs)
        )
        out = operation(*cpu_args, **cpu_kwargs | ({"device": "cpu"} if kwargs.get("device") else {}))
        if out is None or not is_output_on_device:
            return out
        return return_and_correct_aliasing(
            operation, args, kwargs, tree_map_only(torch.Tensor, FakeDeviceTensor, out)
        )


def requires_synchronization(operation, args, kwargs):
    """Return whether the host must read values, to return them or to determine the output size."""
    if operation in INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if operation is aten.repeat_interleave.Tensor:
        return kwargs.get("output_size") is None
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags))


def get_package_location():
    package_frames = (
        frame
        for frame in traceback.extract_stack()[::-1]
        if frame.filename.startswith(str(PACKAGE_DIRECTORY))
    )
    return next(
        (f"{Path(frame.filename).name}:{frame.lineno}" for frame in package_frames), "no line of the package"
    )
