"""Training epochs and evaluation passes of one model on one dataset."""

import torch
from torch import Tensor, nn

from gnn_runner.data.dataset import Dataset, Split
from gnn_runner.distributed.context import SINGLE_PROCESS, DistributedContext
from gnn_runner.loaders.base import Batch
from gnn_runner.loaders.factory import create_loader
from gnn_runner.loaders.steps import create_steps, validate_steps
from gnn_runner.nn.ensemble import average_outputs, get_members
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.tasks.deferred import DeferredValue
from gnn_runner.training.devices import get_usable_devices, validate_kernels
from gnn_runner.training.evaluation import TrainingMetric, create_task
from gnn_runner.training.objective import compute_batch_loss
from gnn_runner.training.optimizers import build_optimizer
from gnn_runner.training.randomness import use_rank_generator
from gnn_runner.training.schedules import LearningRateSchedule
from gnn_runner.training.settings import TrainerSettings

StateDict = dict[str, Tensor]


class Trainer:
    """Holds the model, task, optimizer, schedule and loader that `fit` drives.

    In a distributed `context`, every rank has a trainer and applies the same optimizer steps.
    """

    def __init__(
        self,
        model: nn.Module,
        dataset: Dataset,
        config: TrainerSettings,
        context: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        config.validate_schedule()
        validate_steps(model, dataset, config, context)
        self.device, self.context = get_usable_devices(config.device)[0], context
        validate_kernels(config.kernels, self.device)
        self.model, self.completed_epochs, self._config = model.to(self.device), 0, config
        self.task = create_task(dataset, config, self.device)
        self.training_metric = TrainingMetric(self.task, len(dataset.get_training_labels()))
        self.optimizer = build_optimizer(model, config)
        self._members = get_members(model)
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.loader = create_loader(
            model,
            dataset,
            self.device,
            use_subgraphs=config.prune,
            sparse_inputs=config.sparse_inputs,
            layerwise=config.is_sampled,
            context=context,
        )
        self._steps = create_steps(self.loader, config, self.task, context)
        self.schedule = LearningRateSchedule(
            self.optimizer, config, self._steps.count_steps(), get_metric_direction(self.task.metric)
        )
        self._batches_by_split: dict[Split, list[Batch]] = {}
        self._label_counts: dict[Split, int] = {}
        self._zero = torch.zeros((), device=self.device)

    def train_epoch(self) -> Tensor:
        """Train on every training label once, and return the mean loss as a scalar on the device."""
        set_training_mode(self.model, True)
        losses, label_count = [self._zero], 0
        # Shuffled with the shared generator, so that all ranks have the same order.
        steps = self._steps.iterate_epoch()
        with use_rank_generator(self.context, self.completed_epochs, self.device):
            for step in steps:
                # Gradient accumulation gives the gradient of the step's mean loss in less memory.
                for batch in step.batches:
                    member_outputs = []
                    for member in self._members:
                        loss, outputs = compute_batch_loss(member, batch, step, self.task, self._config)
                        (loss / step.label_count).backward()
                        losses.append(loss.detach())
                        member_outputs.append(outputs)
                    self.training_metric.add_batch(average_outputs(member_outputs), batch.y)
                self._update_parameters()
                label_count += step.label_count * len(self._members)
        # Buffers, such as batch norm statistics, were updated from each rank's own batches.
        for buffer in self.model.buffers() if self.context.world_size > 1 else ():
            self.context.broadcast_tensor(buffer)
        self.completed_epochs += 1
        return self.context.all_reduce(torch.stack(losses).sum(dtype=torch.float64)) / label_count

    def _update_parameters(self) -> None:
        self.context.all_reduce_gradients(self._parameters)
        if max_norm := self._config.gradient_clip_norm:
            for member in self._members:
                nn.utils.clip_grad_norm_(member.parameters(), max_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.finish_step()

    @torch.no_grad()
    def predict(self, split: Split) -> tuple[Tensor, Tensor]:
        """Return the outputs and the labels of the labelled rows of `split`."""
        set_training_mode(self.model, False)
        batches = self.get_batches(split)
        # Layer-wise inference shards its chunks over the ranks itself.
        context = SINGLE_PROCESS if any(batch.is_layerwise for batch in batches) else self.context
        with use_rank_generator(self.context, self.completed_epochs, self.device):
            outputs = context.map_and_gather(
                lambda batch: batch.compute_logits(self.model), batches, [len(batch.y) for batch in batches]
            )
        return outputs, batches[0].y if len(batches) == 1 else torch.cat([batch.y for batch in batches])

    def evaluate(self, split: Split) -> dict[str, float]:
        """Compute the metrics and the mean loss on `split`."""
        return self.task.evaluate(*self.predict(split))

    def defer_evaluation(self, split: Split) -> tuple[DeferredValue, DeferredValue]:
        """Prepare the mean loss and the main metric on `split`. Only the first call synchronizes."""
        outputs, y = self.predict(split)
        if split not in self._label_counts:
            self._label_counts[split] = self.task.count_labels(y)
        return self.task.defer_loss(outputs, y, self._label_counts[split]), self.task.defer_score(outputs, y)

    def copy_weights(self) -> StateDict:
        """Return a copy of the model's state dict, on its device."""
        return {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def get_batches(self, split: Split) -> list[Batch]:
        """Return the evaluation batches of `split`, which are built on first use."""
        if split not in self._batches_by_split:
            self._batches_by_split[split] = self.loader.load_split(split)
        return self._batches_by_split[split]


def set_training_mode(module: nn.Module, is_training: bool) -> None:
    """Do as `module.train()` or `module.eval()`, without the type checks of `nn.Module.__setattr__`.

    Those are a measurable overhead on small graphs. A subclass's overrides of these methods still apply.
    """
    cls, base = type(module), nn.Module
    if (cls.train, cls.eval, cls.__setattr__) != (base.train, base.eval, base.__setattr__):
        module.train() if is_training else module.eval()
        return
    vars(module)["training"] = is_training
    for child in module._modules.values():
        if child is not None:
            set_training_mode(child, is_training)
