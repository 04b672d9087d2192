"""Device selection, thread counts and deterministic execution."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import joblib  # type: ignore[import-untyped]
import numba
import torch

from gnn_runner.errors import InputError


def get_usable_devices(name: str) -> list[torch.device]:
    """Return the devices that `trainer.device=name` allows. A single run uses the first."""
    validate_device_name(name)
    gpu_count = 0 if name == "cpu" else torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not (gpu_count and torch.cuda.is_available())):
        return [torch.device("cpu")]
    requested_index = name.partition(":")[2]
    if int(requested_index or 0) >= gpu_count:
        raise InputError(
            f"trainer.device={name}, but torch {torch.__version__} finds {gpu_count} CUDA devices."
        )
    indices = [int(requested_index)] if requested_index else range(gpu_count)
    if devices := [torch.device("cuda", index) for index in indices if _has_torch_kernels(index)]:
        return devices
    if name == "auto":
        return [torch.device("cpu")]
    major, minor = torch.cuda.get_device_capability(indices[0])
    raise InputError(
        f"trainer.device={name}: torch {torch.__version__} has no kernels for cuda:{indices[0]}, which is "
        f"sm_{major}{minor}. It was built for {', '.join(torch.cuda.get_arch_list())}. "
        "Install a torch build that supports this GPU, or set trainer.device=cpu."
    )


def _has_torch_kernels(device_index: int) -> bool:
    """Return whether the installed torch has a binary, or PTX code, that runs on this GPU."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    # A ROCm build lists no CUDA architectures.
    if not targets:
        return True
    capability = torch.cuda.get_device_capability(device_index)
    for kind, major, minor, suffix in targets:
        target = int(major), int(minor)
        # PTX runs on all later GPUs, a binary within its major version, and an "a" target on that GPU only.
        is_portable = (kind == "compute" and not suffix) or (suffix != "a" and target[0] == capability[0])
        if target == capability or (is_portable and target < capability):
            return True
    return False


def get_core_count() -> int:
    """Return the number of cores allowed by CPU affinity, the container's quota and NUMBA_NUM_THREADS."""
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def validate_kernels(kernels: bool | str, device: torch.device) -> None:
    """Raise `InputError` if `trainer.kernels` cannot be used on `device`."""
    if kernels == "triton" and device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError("trainer.kernels=triton requires a GPU, but the device is the CPU.")


def validate_device_name(name: str) -> None:
    """Raise `InputError` unless `name` is a valid value of `trainer.device`."""
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d*))?", name):
        raise InputError(f"trainer.device must be auto, cpu, cuda or cuda:N, not {name!r}.")


@contextmanager
def use_deterministic_mode(threads: int | None) -> Iterator[None]:
    """Enable torch's deterministic algorithms within the block, and set its thread count unless None."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    flags = torch.utils.deterministic
    previous_threads, previous_mode = torch.get_num_threads(), torch.get_deterministic_debug_mode()
    previous_fill_memory = flags.fill_uninitialized_memory  # type: ignore[attr-defined]

    def set_torch_state(thread_count: int, mode: int, fill_memory: bool) -> None:
        torch.set_num_threads(thread_count)
        if "torch._dynamo" in sys.modules:
            torch.set_deterministic_debug_mode(mode)
        else:
            # The public function also configures `torch.compile`, whose import takes a second.
            torch._C._set_deterministic_algorithms(mode > 0, warn_only=mode == 1)
        flags.fill_uninitialized_memory = fill_memory  # type: ignore[attr-defined]

    # Mode 1 warns about an operation with no deterministic version. Mode 2 would reject custom models.
    set_torch_state(threads or previous_threads, 1, False)
    try:
        yield
    finally:
        set_torch_state(previous_threads, previous_mode, previous_fill_memory)
