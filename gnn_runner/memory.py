"""Measures available and used memory, in bytes."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
# By controller (empty in cgroup v2): the limit file, the usage file, and memory.stat's reclaimable key.
_CGROUP_ENTRY_NAMES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_memory() -> int:
    """Return the host memory available to this process, within any container or SLURM cgroup limit."""
    available_bytes = [psutil.virtual_memory().available]
    for directory, controller in _find_limiting_cgroups():
        limit_file, usage_file, reclaimable_key = _CGROUP_ENTRY_NAMES[controller]
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
        used_bytes = int((directory / usage_file).read_text()) - int(statistics.get(reclaimable_key, 0))
        available_bytes.append(int((directory / limit_file).read_text()) - used_bytes)
    return min(available_bytes)


def get_free_memory(device: "torch.device") -> int:
    """Return the memory available for tensors on `device`, including torch's unused cached blocks."""
    if device.type != "cuda":
        return get_available_memory()
    from torch import cuda

    return cuda.mem_get_info(device)[0] + cuda.memory_reserved(device) - cuda.memory_allocated(device)


def get_worker_memory() -> int:
    """Return the total private memory of this process's descendants."""
    return sum(get_private_memory(child.pid) for child in psutil.Process().children(recursive=True))


def get_private_memory(pid: int | None) -> int:
    """Return the resident memory of process `pid`, or 0 if it has exited. Linux excludes shared pages."""
    try:
        memory_info = psutil.Process(pid).memory_info()
    except psutil.Error:
        return 0
    return memory_info.rss - getattr(memory_info, "shared", 0)


@cache
def _find_limiting_cgroups() -> list[tuple[Path, str]]:
    """Return the directory and controller of each enclosing cgroup that has a memory limit."""
    groups = []
    for line in PROCESS_CGROUP_FILE.read_text().splitlines() if PROCESS_CGROUP_FILE.exists() else []:
        _, controller, path = line.split(":", 2)
        process_cgroup = Path(path.lstrip("/"))
        for group in (process_cgroup, *process_cgroup.parents) if controller in _CGROUP_ENTRY_NAMES else ():
            directory = CGROUP_ROOT / controller / group
            limit = directory / _CGROUP_ENTRY_NAMES[controller][0]
            if (
                limit.exists()
                and (directory / "memory.stat").exists()
                and limit.read_text().strip().isdigit()
            ):
                groups.append((directory, controller))
    return groups
