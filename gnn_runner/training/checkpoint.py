"""Checkpoints from which an interrupted run resumes bit-exactly.

A checkpoint is a hexadecimal digest followed by safetensors data with keys `SECTION/NAME`. It has no pickle.
"""

import json
import logging
import math
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gnn_runner.storage import compute_digest, write_atomically
from gnn_runner.training.randomness import get_generator_states, set_generator_states
from gnn_runner.training.trainer import StateDict, Trainer

DIGEST_LENGTH = 64
JSON_SECTION = "plain"
# Followed by the index of a parameter.
OPTIMIZER_SECTION_PREFIX = "optimizer"

logger = logging.getLogger(__name__)


class EpochMetrics(NamedTuple):
    """Holds one epoch's measurements. `number` starts at 1, and `seconds` is cumulative training time.

    `learning_rate` is that of the epoch's first step. `train_metric` is NaN if it is undefined.
    """

    number: int
    train_loss: float
    val_loss: float
    val_metric: float
    seconds: float
    learning_rate: float = math.nan
    train_metric: float = math.nan


@dataclass
class TrainingState:
    """Holds the state of the training loop that is not in the `Trainer`."""

    history: list[EpochMetrics] = field(default_factory=list)
    best_weights: StateDict = field(default_factory=dict)


def serialize_tensors(tensors: dict[str, Tensor]) -> bytes:
    """Serialize `tensors` in the safetensors format."""
    # safetensors rejects tensors that share memory, as tied weights do, so each is copied.
    return safetensors.torch.save({name: t.to("cpu", copy=True).contiguous() for name, t in tensors.items()})


def save_checkpoint(path: Path, trainer: Trainer, state: TrainingState) -> None:
    """Write the model, the optimizer, schedule and generator states, and `state` to `path` atomically."""
    metadata = json.dumps(
        {
            "history": state.history,
            "generators": get_generator_states(trainer.device),
            "schedule": trainer.schedule.state_dict(),
        }
    )
    optimizer_state = trainer.optimizer.state_dict()["state"]
    sections = {
        JSON_SECTION: {"json": torch.frombuffer(bytearray(metadata.encode()), dtype=torch.uint8)},
        "model": trainer.model.state_dict(),
        "best": state.best_weights,
        **{f"{OPTIMIZER_SECTION_PREFIX}{index}": tensors for index, tensors in optimizer_state.items()},
    }
    content = serialize_tensors(
        {f"{section}/{name}": t for section, tensors in sections.items() for name, t in tensors.items()}
    )
    write_atomically(path, compute_digest([content]).encode() + content)


def load_checkpoint(path: Path | None, trainer: Trainer) -> TrainingState:
    """Restore `trainer` and the generators. If `path` is missing or corrupt, return an empty state instead.

    Only rank 0 passes a `path`. It broadcasts the content, so the ranks need no shared file system.
    """
    file_content = trainer.context.broadcast_bytes(path.read_bytes() if path and path.exists() else b"")
    if not file_content:
        return TrainingState()
    expected_digest, content = file_content[:DIGEST_LENGTH], file_content[DIGEST_LENGTH:]
    if compute_digest([content]).encode() != expected_digest:
        if path:
            logger.warning("The checkpoint %s is corrupt, so the run restarts from epoch 1.", path)
        return TrainingState()
    sections: dict[str, StateDict] = defaultdict(dict)
    for key, tensor in safetensors.torch.load(content).items():
        section, _, name = key.partition("/")
        sections[section][name] = tensor
    metadata = json.loads(sections.pop(JSON_SECTION)["json"].numpy().tobytes())
    trainer.model.load_state_dict(sections.pop("model"))
    best_weights = sections.pop("best")
    optimizer_state = {
        int(section.removeprefix(OPTIMIZER_SECTION_PREFIX)): tensors for section, tensors in sections.items()
    }
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": optimizer_state})
    trainer.schedule.load_state_dict(metadata["schedule"])
    set_generator_states(metadata["generators"], trainer.device)
    trainer.completed_epochs = len(metadata["history"])
    return TrainingState([EpochMetrics(*values) for values in metadata["history"]], best_weights)
