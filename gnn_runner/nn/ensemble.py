"""An ensemble of models that are trained on the same batches, each with its own loss."""

from collections.abc import Iterable
from typing import Any, final

import torch
from torch import Tensor, nn

from gnn_runner.nn.inputs import ModelInputs


@final
class Ensemble(nn.Module):
    """Average the outputs of `members`, which have one architecture. For classes, the outputs are logits."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, x: Any, edge_index: Any, **inputs: Any) -> Tensor:
        arguments = ModelInputs(x, edge_index, inputs)
        return average_outputs([arguments.call_model(member) for member in self.members])


def average_outputs(member_outputs: list[Tensor]) -> Tensor:
    """Return the mean of the members' outputs. A single member's are not copied."""
    return torch.stack(member_outputs).mean(0) if len(member_outputs) > 1 else member_outputs[0]


def get_members(model: nn.Module) -> list[nn.Module]:
    """Return the members of an `Ensemble`, or else `model` alone."""
    return list(model.members) if isinstance(model, Ensemble) else [model]
