"""The global random generators: torch's, and NumPy's and Python's, which custom models may use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from gnn_runner.distributed.context import DistributedContext


def seed_everything(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def get_generator_states(device: torch.device) -> dict[str, Any]:
    """Return the JSON-serializable state of each generator, including that of `device`."""
    algorithm, key, *other_fields = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": [algorithm, np.asarray(key).tolist(), *other_fields],
        "torch": torch.get_rng_state().tolist(),
        "cuda": torch.cuda.get_rng_state(device).tolist() if device.type == "cuda" else None,
    }


def set_generator_states(states: dict[str, Any], device: torch.device) -> None:
    """Restore the result of `get_generator_states`."""
    version, key, next_gaussian = states["python"]
    random.setstate((version, tuple(key), next_gaussian))
    np.random.set_state(tuple(states["numpy"]))
    torch.set_rng_state(torch.tensor(states["torch"], dtype=torch.uint8))
    if device.type == "cuda" and states["cuda"]:
        torch.cuda.set_rng_state(torch.tensor(states["cuda"], dtype=torch.uint8), device)


@contextmanager
def use_rank_generator(context: DistributedContext, epoch: int, device: torch.device) -> Iterator[None]:
    """Seed the generators by rank and `epoch` within the block, so that each rank has its own dropout masks.

    Outside the block all ranks have equal generator states, so a checkpoint stores only those of rank 0.
    """
    if context.world_size == 1:
        yield
        return
    shared_states = get_generator_states(device)
    seed_sequence = np.random.SeedSequence([torch.initial_seed(), epoch, context.rank])
    seed_everything(int(seed_sequence.generate_state(1)[0]))
    try:
        yield
    finally:
        set_generator_states(shared_states, device)
