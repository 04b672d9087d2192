"""The choice of a loader for a dataset."""

import torch
from torch import nn

from gnn_runner.data.dataset import Dataset
from gnn_runner.distributed.context import SINGLE_PROCESS, DistributedContext
from gnn_runner.loaders.base import Loader
from gnn_runner.loaders.graph_batch import GraphBatchLoader
from gnn_runner.loaders.link import LinkLoader
from gnn_runner.loaders.subgraph import SubgraphLoader
from gnn_runner.nn import get_encoder, get_head

LOADER_CLASSES: dict[str, type[Loader]] = {
    "node": SubgraphLoader,
    "row": SubgraphLoader,
    "link": LinkLoader,
    "graph": GraphBatchLoader,
}


def get_loader_class(dataset: Dataset) -> type[Loader]:
    """Return the loader class for the label level of `dataset`."""
    return LOADER_CLASSES[dataset.level]


def create_loader(
    model: nn.Module,
    dataset: Dataset,
    device: torch.device,
    *,
    use_subgraphs: bool = True,
    sparse_inputs: bool = True,
    layerwise: bool = False,
    context: DistributedContext = SINGLE_PROCESS,
) -> Loader:
    """Create the loader of `model` on `dataset`. Each option applies only if the encoder supports it.

    Args:
        device: The device of the batches.
        use_subgraphs: Compute only the receptive field of a batch's targets.
        sparse_inputs: Pass sparse features if the dataset has them.
        layerwise: Evaluate large graphs layer by layer, in bounded memory and without gradients.
        context: The ranks among which layer-wise inference is sharded.
    """
    encoder, head = get_encoder(model), get_head(model, dataset.level)
    return get_loader_class(dataset)(
        encoder, head, dataset, device, use_subgraphs, sparse_inputs, layerwise, context
    )
