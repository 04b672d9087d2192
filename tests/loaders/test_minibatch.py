import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import models

from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.distributed.context import SINGLE_PROCESS
from gnn_runner.loaders.factory import create_loader
from gnn_runner.loaders.steps import create_steps
from gnn_runner.nn import GCN, GraphHead
from gnn_runner.tasks import get_task_class
from gnn_runner.training.settings import TrainerSettings


@pytest.mark.parametrize("is_custom", [False, True])
@pytest.mark.parametrize(("norm", "is_redrawn"), [("batch", True), ("layer", False)])
def test_batch_normalization_redraws_minibatches(norm, is_redrawn, is_custom):
    nodes, y = torch.arange(24), torch.arange(12.0).unsqueeze(1)
    masks = create_split_masks(torch.zeros(12))
    graph = Data(torch.randn(24, 3), torch.stack([nodes, nodes ^ 1]), y=y, batch=nodes // 2, **masks)
    network = models.GCN(3, 4, 2, norm=norm) if is_custom else GCN(3, 4, norm=norm)
    dataset, model = Dataset((graph,), "regression", ("y",), "graph"), GraphHead(network, 4, 1)
    loader, task = (
        create_loader(model, dataset, torch.device("cpu")),
        get_task_class("regression")(y, 1, False),
    )
    steps = create_steps(loader, TrainerSettings(graphs_per_step=5), task, SINGLE_PROCESS)
    first, second = (
        {frozenset(batch.y.flatten().tolist()) for step in steps.iterate_epoch() for batch in step.batches}
        for _ in range(2)
    )
    assert (first != second) == is_redrawn
    assert sorted(map(len, second)) == ([4, 4, 4] if is_redrawn else [2, 5, 5])
    assert len(second) == steps.count_steps() == 3 and frozenset().union(*second) == set(range(12))
