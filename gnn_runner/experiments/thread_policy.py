"""Decides whether an experiment's operations are long enough to benefit from several threads."""

from torch import nn

from gnn_runner.data.dataset import Dataset
from gnn_runner.loaders.factory import get_loader_class
from gnn_runner.loaders.full_batch import get_graphs_per_step
from gnn_runner.nn import Encoder, get_first_layer
from gnn_runner.training.settings import TrainerSettings

MIN_EDGES = 200_000
# The multiply-adds of the weight matrices in one forward pass on a large graph.
MIN_PRODUCT_WORK = 100_000_000
# The encoder's output on a minibatch of small graphs, in nodes × width.
MIN_BATCH_VALUES = 400_000


def benefits_from_threads(dataset: Dataset, encoder: Encoder | None, trainer: TrainerSettings) -> bool:
    """Return whether `trainer.threads=auto` uses the free cores. `encoder` is None for trees."""
    if (loader_class := get_loader_class(dataset)).graphs_per_batch:
        fraction = min(1, get_graphs_per_step(loader_class, trainer) / len(dataset.graphs[0].y))
        return (
            encoder is None or fraction * dataset.num_nodes * (encoder.output_width or 0) >= MIN_BATCH_VALUES
        )
    if dataset.num_edges >= MIN_EDGES:
        return True
    if encoder is None:
        return False
    work = max(graph.num_nodes for graph in dataset.graphs) * _count_weights(encoder)
    if trainer.sparse_inputs and encoder.accepts_sparse_inputs and (matrices := dataset.sparse_features):
        zero_count = max(m.num_receivers * m.num_senders - m.num_edges for m in matrices)
        work -= zero_count * _count_weights(get_first_layer(encoder)) // dataset.num_features
    return work >= MIN_PRODUCT_WORK


def _count_weights(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if not nn.parameter.is_lazy(parameter))
