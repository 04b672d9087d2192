"""The environment variables that torchrun sets. This module does not import torch."""

import os


def get_rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, or (0, 1) without torchrun."""
    return _read_rank_variables("RANK", "WORLD_SIZE")


def get_local_rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank on this machine and the machine's number of ranks."""
    return _read_rank_variables("LOCAL_RANK", "LOCAL_WORLD_SIZE")


def is_distributed() -> bool:
    """Return whether torchrun has started more than one rank."""
    return get_rank_and_world_size()[1] > 1


def _read_rank_variables(rank_variable: str, size_variable: str) -> tuple[int, int]:
    # Other launchers also set RANK, for independent processes.
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ[rank_variable]), int(os.environ[size_variable])
