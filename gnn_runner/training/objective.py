"""The training loss of one batch: the task's loss, the model's auxiliary loss and the consistency loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnn_runner.loaders.base import Batch
from gnn_runner.loaders.epoch import Step
from gnn_runner.tasks import Task
from gnn_runner.training.settings import TrainerSettings


class BatchLoss(NamedTuple):
    """Holds the result of `compute_batch_loss`.

    Attributes:
        loss_sum: The batch's share of the step's loss, times the step's label count.
        outputs: The detached outputs of the first forward pass, for the labels `batch.y`.
    """

    loss_sum: Tensor
    outputs: Tensor


def compute_batch_loss(
    model: nn.Module, batch: Batch, step: Step, task: Task, settings: TrainerSettings
) -> BatchLoss:
    """Compute the training loss of `batch`, which is part of `step`.

    With a consistency loss, the task's loss and the auxiliary loss are averaged over its forward passes.
    """
    passes = [batch.compute_outputs(model) for _ in range(settings.forward_pass_count)]
    label_row_count, loss_sums = len(batch.y), []
    for outputs, auxiliary_loss in passes:
        labelled_outputs = outputs[:label_row_count] if settings.uses_consistency else outputs
        loss_sum = task.compute_training_loss_sum(labelled_outputs, batch.y)
        if auxiliary_loss is not None:
            loss_sum = loss_sum + auxiliary_loss * task.count_labels(batch.y)
        loss_sums.append(loss_sum)
    if settings.uses_consistency:
        samples = torch.stack([outputs for outputs, _ in passes])
        consistency_loss = task.compute_consistency_loss(samples, settings.consistency_temperature)
        weight = settings.consistency_weight * step.label_count * samples.shape[1] / step.row_count
        loss_sum = torch.stack(loss_sums).mean() + weight * consistency_loss
    return BatchLoss(loss_sum, passes[0][0].detach()[:label_row_count])
