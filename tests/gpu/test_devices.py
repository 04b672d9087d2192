"""A training step keeps its tensors on the device, without host-device synchronization."""

import pytest
import torch
from torch_geometric.data import Data

from gnn_runner import ops
from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import BUILT_IN_NETWORKS
from gnn_runner.ops import primitives
from gnn_runner.tasks import TASK_CLASSES, get_task_class
from gnn_runner.tasks.deferred import DeferredValue, read_values
from gnn_runner.training.saved_model import ModelSpec
from tests.gpu.fake_device import DEVICE, FakeDeviceMode, WrongDeviceError
from tests.graphs import make_random_edges

NODES, EDGES, FEATURES, WIDTH = 12, 30, 10, 2
EDGE_ARGUMENTS = {"edge_dim": 2, "directed": True}
RELATION_ARGUMENTS = {"directed": True, "edge_categories": {"kind": [0, 1]}}
ARGUMENTS = {
    "dmpnn": {"edge_dim": 2},
    "egnn_a": EDGE_ARGUMENTS,
    "egnn_c": EDGE_ARGUMENTS,
    "graphconsis": RELATION_ARGUMENTS,
    "rgat": RELATION_ARGUMENTS,
    "semignn": RELATION_ARGUMENTS,
    # PyG replaces self-loops in every forward pass, which synchronizes the device.
    "pyg": {"args": {"add_self_loops": False}},
}
VARIANTS = [
    ("gat", {"layers": 3, "skip": True, "attention_dropout": 0.5}),
    ("sage", {"aggregator": "pool"}),
    ("rgat", {"softmax": "across"}),
    ("rgat", {"input_projection": True, "input_bins": 8}),
    ("semignn", {"walk_weight": 0.1}),
    ("geniepath", {"lazy": False, "score": "gat"}),
    ("gem", {"aggregator": "mean", "attention": False}),
    ("egnn_a", {"layers": 3}),
    ("egnn_a", {"support": "edges"}),
    ("egnn_a", {"normalization": "symmetric"}),
    ("egnn_c", {"channels": "one"}),
]
TASK_OF_LEVEL = {"node": "multiclass", "graph": "regression", "row": "multilabel"}


def build_dataset(level):
    """Build three graphs of four nodes, with features that are stored as a sparse matrix."""
    rows = {"node": NODES, "graph": 3, "row": 7}[level]
    y, task = torch.arange(rows) % 2, TASK_OF_LEVEL[level]
    graph = Data(
        x=torch.eye(FEATURES)[torch.arange(NODES) % FEATURES],
        edge_index=make_random_edges(4, EDGES) + torch.arange(EDGES) % 3 * 4,
        edge_attr=torch.eye(2)[torch.arange(EDGES) % 2],
        y=y if task == "multiclass" else torch.eye(2)[y],
        batch=torch.arange(NODES) // 4,
        ends=make_random_edges(NODES, rows),
        row_attr=torch.randn(rows, 3),
        **create_split_masks(torch.zeros(rows)),
    )
    return Dataset((graph,), task, ("a", "b"), level, directed=True)


def build_model(network, level, options):
    arguments = {"in_channels": FEATURES, "out_channels": WIDTH, "hidden": 2, "dropout": 0.5}
    arguments |= ARGUMENTS.get(network, {}) | options
    if network.startswith("egnn"):
        arguments["pooled"] = level != "node"
    heads = {
        "node": {},
        "graph": {"pooling": {"out_channels": 2, "pooling": "max" if "gat" in network else "mean"}},
        "row": {"rows": {"out_channels": 2, "in_channels": FEATURES, "row_dim": 3, "ends": 2, "hidden": 4}},
    }
    return ModelSpec(network, arguments, symmetrize=False, **heads[level]).build()


def record_synchronizations(model, level, use_subgraphs=True, warm_up=True):
    """List the synchronizations of one step. With `warm_up`, an unrecorded step first fills the caches."""
    dataset = build_dataset(level)
    with FakeDeviceMode() as mode:
        (batch,) = create_loader(model.to(DEVICE), dataset, DEVICE, use_subgraphs=use_subgraphs).load_split(
            "train"
        )
        compute_loss = get_task_class(dataset.task)(batch.y, 2, dataset.task != "regression").compute_loss_sum
        for _ in range(1 + warm_up):
            mode.synchronizations.clear()
            mode.host_draws.clear()
            compute_loss(batch.compute_logits(model), batch.y).backward()
    assert all(parameter.grad.device == DEVICE for parameter in model.parameters())
    assert mode.host_draws == []
    return mode.synchronizations


@pytest.fixture
def triton_launchers(monkeypatch):
    """Run the Triton path up to each launch, and record the kernel's name instead of running it."""
    pytest.importorskip("triton")
    names = []
    monkeypatch.setattr(primitives, "_is_triton_compatible", lambda tensor: tensor.dtype is torch.float32)
    monkeypatch.setattr(
        "gnn_runner.ops.cuda.launch._launch_on_device", lambda _, kernel, *__: names.append(kernel.__name__)
    )
    with ops.use_kernels("triton"):
        yield names


@pytest.mark.parametrize("level", TASK_OF_LEVEL)
@pytest.mark.parametrize("network", sorted(BUILT_IN_NETWORKS))
def test_step_does_not_synchronize(network, level):
    assert record_synchronizations(build_model(network, level, {}), level) == []


@pytest.mark.parametrize(("network", "options"), VARIANTS, ids=str)
def test_layer_variants_do_not_synchronize(network, options):
    assert record_synchronizations(build_model(network, "node", options), "node", use_subgraphs=False) == []


@pytest.mark.parametrize("network", ["gat", "gcn", "sage"])
def test_triton_first_step_does_not_synchronize(network, triton_launchers):
    assert record_synchronizations(build_model(network, "node", {}), "node", warm_up=False) == []
    assert triton_launchers


def test_triton_dropout_matmul_does_not_synchronize(triton_launchers):
    assert record_synchronizations(build_model("gat", "node", {"output_heads": 2}), "node") == []
    assert "multi_head_dropout" in triton_launchers


def test_triton_pair_scores_do_not_synchronize(triton_launchers):
    assert record_synchronizations(build_model("gatv2", "node", {"edge_dim": 2}), "node") == []
    assert "pair_scores" in triton_launchers


def test_triton_scan_does_not_synchronize(triton_launchers):
    assert record_synchronizations(build_model("egnn_a", "node", {}), "node") == []
    assert "suffix_sums" in triton_launchers


@pytest.mark.parametrize("name", TASK_CLASSES)
def test_all_metrics_are_read_in_one_transfer_and_match_cpu(name):
    out_channels, classes = 1 if name == "binary" else 2, torch.arange(NODES) % 2
    y = classes if name == "multiclass" else torch.eye(2)[classes, :out_channels]
    outputs, task_class = torch.randn(NODES, out_channels), get_task_class(name)
    metrics = task_class(y, out_channels, False).build_metrics().values()
    expected = [metric.compute(*metric.prepare(outputs, y)) for metric in metrics]
    with FakeDeviceMode() as mode:
        outputs, y = outputs.to(DEVICE), y.to(DEVICE)
        mode.synchronizations.clear()
        actual = read_values(
            [DeferredValue(metric.compute, metric.prepare(outputs, y)) for metric in metrics]
        )
    assert len(mode.synchronizations) == 1, mode.synchronizations
    assert actual == pytest.approx(expected)


def build_hooked_model(transform):
    model = build_model("gcn", "node", {})
    model.register_forward_hook(lambda module, inputs, out: transform(out))
    return model


def test_fake_device_detects_cpu_tensor():
    with pytest.raises(WrongDeviceError, match="left on the CPU"):
        record_synchronizations(build_hooked_model(lambda out: out + torch.ones(WIDTH)), "node")


@pytest.mark.parametrize(
    "synchronize",
    [
        lambda out: float(out.detach().sum()),
        lambda out: out.cpu(),
        lambda out: out[out > 0],
        lambda out: out.argmax(1).bincount(),
        lambda out: torch.ones(2).to(out.device),
        lambda out: out.register_hook(lambda grad: grad if grad.any() else None),
    ],
    ids=["scalar", "device to host", "mask", "dynamic size", "host to device", "backward"],
)
def test_fake_device_detects_synchronization(synchronize):
    assert (
        len(record_synchronizations(build_hooked_model(lambda out: (synchronize(out), out)[1]), "node")) == 1
    )
