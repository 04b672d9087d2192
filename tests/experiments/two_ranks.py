"""Run by torchrun. Each rank checks that distributed training matches a single process."""

import sys
from pathlib import Path

import gnn_runner  # noqa: F401  (PyG needs its import hook)

# isort: split
import torch
from torch_geometric.data import Batch, Data

from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.demo import load_demo
from gnn_runner.distributed.context import SINGLE_PROCESS, DistributedContext
from gnn_runner.distributed.environment import get_rank_and_world_size
from gnn_runner.executors.torchrun import init_process_group
from gnn_runner.loaders import layerwise
from gnn_runner.nn import EGNNA, EGNNC, GAT, GraphHead
from gnn_runner.training.loop import fit
from gnn_runner.training.randomness import seed_everything, use_rank_generator
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.graphs import make_protein_dataset, make_random_edges


def make_graph_dataset():
    graphs = [Data(x=torch.randn(5, 6), edge_index=make_random_edges(5, 9, seed)) for seed in range(300)]
    union, split = Batch.from_data_list(graphs), torch.tensor([0] * 9 + [1] * 281 + [2] * 10)
    graph = Data(x=union.x, edge_index=union.edge_index, batch=union.batch, y=torch.randn(300, 1))
    return Dataset((graph.update(create_split_masks(split)),), "regression", ("y",), level="graph")


class IrregularModel(torch.nn.Module):
    """Has an unused layer, and draws random numbers in evaluation."""

    def __init__(self):
        super().__init__()
        self.used, self.unused = torch.nn.Linear(6, 3), torch.nn.Linear(6, 3)

    def forward(self, x, edge_index):
        return self.used(x + 0 * torch.randn_like(x) if not self.training else x)


def train_two_epochs(build_model, dataset, settings, context):
    seed_everything(0)
    model, steps = build_model(), []
    trainer = Trainer(model, dataset, TrainerSettings(device="cpu", **settings), context)
    trainer.optimizer.step = lambda: steps.append([p.grad for p in model.parameters()])
    return [trainer.train_epoch(), trainer.train_epoch()], steps, trainer.predict("val")


def train_weights(epoch_count, context, checkpoint=None):
    seed_everything(0)
    model = GAT(6, 3, dropout=0.5)
    settings = TrainerSettings(device="cpu", graphs_per_step=2, max_epochs=epoch_count, checkpoint_seconds=0)
    fit_result = fit(
        model,
        make_protein_dataset(),
        settings,
        checkpoint=checkpoint if context.rank == 0 else None,
        context=context,
    )
    return model.state_dict(), fit_result.resumed_from_epoch


init_process_group()
context = DistributedContext(*get_rank_and_world_size())
seed_everything(0)
layerwise.VALUES_PER_CHUNK = 64 * 2000
# In each case the last step has one row or graph, so that one rank has an empty shard.
for case in (
    (lambda: GAT(16, 4), load_demo().symmetrized, {"batch_size": 599, "fanout": 3}),
    (lambda: EGNNC(16, 4, 3, hidden=4), load_demo(), {"batch_size": 599, "fanout": [2, 4]}),
    (lambda: EGNNA(16, 4, 3, hidden=4, normalization="row"), load_demo(), {"batch_size": 599, "fanout": 2}),
    (IrregularModel, make_protein_dataset((7, 3, 1)), {"graphs_per_step": 3}),
    (lambda: GAT(6, 3), make_protein_dataset((7, 3, 1)), {"graphs_per_step": 3}),
    (
        lambda: GAT(6, 3),
        make_protein_dataset((7, 3, 1)),
        {"graphs_per_step": 3, "consistency_weight": 1.0, "gradient_clip_norm": 0.01, "label_smoothing": 0.1},
    ),
    (lambda: GraphHead(GAT(6, 4), 4, 1), make_graph_dataset(), {"graphs_per_step": 4}),
):
    torch.testing.assert_close(
        train_two_epochs(*case, context), train_two_epochs(*case, SINGLE_PROCESS), atol=1e-5, rtol=1e-4
    )

Trainer(
    IrregularModel(), make_protein_dataset(), TrainerSettings(device="cpu", graphs_per_step=2), context
).predict("val")
next_draw = torch.rand(())
assert next_draw == context.broadcast_tensor(next_draw.clone())

masks = torch.zeros(2, 2)
for epoch in range(2):
    with use_rank_generator(context, epoch, torch.device("cpu")):
        masks[context.rank, epoch] = torch.rand(())
assert len(context.all_reduce(masks).unique()) == 4

checkpoint = Path(sys.argv[1])
train_weights(2, context, checkpoint)
torch.testing.assert_close(
    train_weights(5, context, checkpoint), (train_weights(5, context)[0], 2), rtol=0, atol=0
)
print(f"rank {context.rank} agrees")
