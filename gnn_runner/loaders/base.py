"""The interface of loaders, which convert the labelled rows of a dataset to batches for one model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from gnn_runner.data.dataset import Dataset, Split
from gnn_runner.distributed.context import DistributedContext
from gnn_runner.errors import InputError
from gnn_runner.loaders.layerwise import LayerwiseInputs
from gnn_runner.nn import Encoder, Head
from gnn_runner.nn.heads.base import validate_output
from gnn_runner.nn.inputs import ModelInputs
from gnn_runner.nn.projection import count_nodes
from gnn_runner.ops.sampling import SamplingParameters


@dataclass(frozen=True)
class Batch:
    """Hold a model's inputs and the labels of its outputs.

    Attributes:
        output_indices: The batch's rows among the model's outputs, or None for all of them.
        y: The labels of the first rows. Only a batch for the consistency loss has further rows.
    """

    inputs: ModelInputs | LayerwiseInputs
    output_indices: Tensor | None
    y: Tensor
    out_channels: int

    @property
    def is_layerwise(self) -> bool:
        """Whether the batch is computed layer by layer, in which case all ranks must compute it."""
        return self.inputs.is_layerwise

    def compute_logits(self, model: nn.Module) -> Tensor:
        """Return the outputs of `model` for the labels `y`, `[len(y), out_channels]`."""
        return self._select_rows(model, self.inputs.call_model(model))

    def compute_outputs(self, model: nn.Module) -> tuple[Tensor, Tensor | None]:
        """Return the outputs of `model` for all rows of a training batch, and its auxiliary loss or None."""
        assert isinstance(self.inputs, ModelInputs), "Layer-wise inference has no gradients."
        out, auxiliary_loss = self.inputs.call_with_auxiliary_loss(model)
        return self._select_rows(model, out), auxiliary_loss

    def truncate_labels(self, row_count: int) -> "Batch":
        """Return a copy that has the labels of only the first `row_count` rows."""
        return replace(self, y=self.y[:row_count].clone())

    def _select_rows(self, model: nn.Module, out: Tensor) -> Tensor:
        if self.output_indices is None:
            return out
        validate_output(model, out, (count_nodes(self.inputs.x), self.out_channels))
        return out.index_select(0, self.output_indices)


class TargetIndices(NamedTuple):
    """Identify the rows `indices` of `dataset.graphs[graph_index].y`."""

    graph_index: int
    indices: Tensor


@dataclass(eq=False)
class Loader(ABC):
    """Build the batches of one model on one dataset. `create_loader` documents the fields.

    Attributes:
        graphs_per_batch: For a loader of minibatches of small graphs, the default training batch size.
            None if a batch is part of one large graph.
        evaluation_batch_size: The maximum number of targets in an evaluation batch, or None for no limit.
        sampling_error: The reason that neighbor sampling is unsupported, or None.
        redraws_targets: Whether `redraw_targets` changes the training rows, so that batches cannot be reused.
    """

    graphs_per_batch: ClassVar[int | None] = None
    evaluation_batch_size: ClassVar[int | None] = None
    sampling_error: ClassVar[str | None] = None
    redraws_targets: ClassVar[bool] = False

    encoder: Encoder
    head: Head
    dataset: Dataset
    device: torch.device
    use_subgraphs: bool
    sparse_inputs: bool
    is_layerwise: bool
    context: DistributedContext

    @abstractmethod
    def load_batch(
        self, graph_index: int, indices: Tensor, samplings: Sequence[SamplingParameters] | None = None
    ) -> Batch:
        """Build the batch for some targets. `samplings`, one per propagation step, samples neighbors."""

    def load_full_batch(self, graph_index: int, indices: Tensor) -> Batch:
        """Build a batch whose forward pass computes every node of the targets' graphs."""
        return self.load_batch(graph_index, indices)

    def create_layerwise_inputs(self, graph_index: int, indices: Tensor) -> LayerwiseInputs | None:
        """Return inputs for layer-wise inference, or None if that is unsupported or the graph is small."""
        return None

    def redraw_targets(self) -> None:  # noqa: B027
        """Draw the random training rows of the next epoch, if there are any, from torch's generator."""

    def partition_targets(
        self, split: Split, batch_size: int | None = None, shuffle: bool = False
    ) -> list[TargetIndices]:
        """Partition each graph's labelled indices in `split` into batches of at most `batch_size`.

        `batch_size` defaults to `evaluation_batch_size`.
        """
        batch_size, partition = batch_size or self.evaluation_batch_size, []
        for graph_index, graph in enumerate(self.dataset.graphs):
            indices = self.dataset.get_labelled_indices(graph, split)
            if count := len(indices):
                indices = indices[torch.randperm(count)] if shuffle else indices
                parts = indices.split(min(batch_size or count, count))
                partition += [TargetIndices(graph_index, part) for part in parts]
        if not partition:
            raise InputError(f"The dataset has no labels in its {split} split.")
        return partition

    def load_split(self, split: Split) -> list[Batch]:
        """Build the evaluation batches of `split`."""
        return [self.load_batch(*targets) for targets in self.partition_targets(split)]

    def iterate_batches(self, graph_index: int, indices: Tensor) -> Iterator[Batch]:
        """Yield evaluation batches for any number of targets of one graph, in their order."""
        parts = indices.split(self.evaluation_batch_size) if self.evaluation_batch_size else [indices]
        return (self.load_batch(graph_index, part) for part in parts)

    def _create_batch(
        self,
        graph_index: int,
        indices: Tensor,
        inputs: ModelInputs | LayerwiseInputs,
        output_indices: Tensor | None = None,
    ) -> Batch:
        y = self.dataset.graphs[graph_index].y.index_select(0, indices)
        return Batch(inputs, output_indices, y.to(self.device), len(self.dataset.classes))
