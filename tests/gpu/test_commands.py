"""The command on a GPU. With `-m slow` the same tests run on the CPU, and some on the fake device."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from gnn_runner.data.tables.load import load_table
from gnn_runner.ops import masks
from tests.commands import (
    NETWORKS,
    list_run_directories,
    read_results,
    read_weights,
    run_command,
    start_command,
    wait_for_command,
    wait_until,
)
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

BACKENDS = [
    pytest.param(device, kernels, marks=mark)
    for device, mark in (("cuda:0", pytest.mark.gpu), ("cpu", pytest.mark.slow))
    for kernels in ("true", "triton")
]
parametrize_backends = pytest.mark.parametrize(("device", "kernels"), BACKENDS)
parametrize_backends_and_fake_device = pytest.mark.parametrize(
    ("device", "kernels"), [*BACKENDS, pytest.param("fake", "true", marks=pytest.mark.slow)]
)

# The highest-degree node has more edges than one segment of the Triton kernels.
HIGH_DEGREE_GRAPH = "dataset=generated", "dataset.num_nodes=80", "dataset.num_edges=1400"
MOLECULES = "dataset=smiles", "dataset.path=molecules.csv"
# name: (overrides, metric)
TASKS = {
    "multiclass nodes": (HIGH_DEGREE_GRAPH, "accuracy"),
    "binary edges": (ON_EDGES, "pr_auc"),
    "multilabel rows": ((*ON_NODES[:3], "dataset.label=[risky,senior]"), "micro_f1"),
    "regression graphs": ((*MOLECULES, "dataset.label=size"), "rmse"),
    "multitask graphs": (
        (*MOLECULES, "dataset.label=[even,acid]", "dataset.shares=[0.4,0.3,0.3]"),
        "roc_auc",
    ),
}
LABEL_FEATURES = "dataset.label_features=true", "dataset.time=time", "dataset.label_delay=5"
# Each has its own loader, head or input layer.
FEATURES = {
    "sampling": (*HIGH_DEGREE_GRAPH, "trainer=sampled"),
    "links": (*ON_NODES[:3], "dataset.task=link_prediction"),
    "bins": (*ON_NODES, "model.input_projection=true", "model.input_bins=8"),
    "label features": (*ON_EDGES, *LABEL_FEATURES, "dataset.snapshots=2"),
    "observation window": (
        *ON_NODES,
        "dataset.time=time",
        "dataset.observation_window=300",
        "dataset.snapshots=2",
    ),
}
# Adam would turn the rounding error of a zero gradient, as of a bias before a batch norm, into a full step.
SGD = "trainer.optimizer=sgd", "trainer.lr=0.1", "trainer.gradient_clip_norm=1"


@pytest.fixture
def device_overrides(request, device, kernels):
    """The overrides that select the path under test."""
    if device == "fake":
        request.getfixturevalue("fake_device")
        return ("trainer.device=auto",)
    if kernels == "triton":
        pytest.importorskip("triton")
        if device == "cpu" and request.node.callspec.params.get("model", "gat") != "gat":
            pytest.skip("a run in the interpreter can take minutes, so only model=gat is tested")
    return f"trainer.device={device}", f"trainer.kernels={kernels}"


@pytest.fixture
def files(tmp_path):
    substituents = "", "O", "N", "C(=O)O"
    smiles = [f"C1{'C' * ring}C1{substituent}" for ring in range(1, 10) for substituent in substituents]
    molecules = [{"smiles": s, "size": len(s), "even": len(s) % 2, "acid": int("O" in s)} for s in smiles]
    write_csv(tmp_path / "molecules.csv", molecules)
    nodes, edges = make_payment_tables(60, 200)
    return write_payment_tables(tmp_path, [row | {"senior": n % 2} for n, row in enumerate(nodes)], edges)


@pytest.fixture
def train(gnn_run, files, tmp_path):
    def run_training(out, *overrides):
        # The interpreter uses NumPy, which warns of infinities even in masked lanes.
        with np.errstate(all="ignore"):
            result = gnn_run(f"out={out}", "trainer.max_epochs=2", *overrides)
        assert result.status == 0, result
        return tmp_path / out

    return run_training


def read_losses(out):
    (run_directory,) = list_run_directories(out)
    return [get_column(read_csv(run_directory / "history.csv"), name) for name in ("train_loss", "val_loss")]


@pytest.fixture
def compare_with_cpu(train, device_overrides, device, monkeypatch):
    """Return a function that compares the losses with the CPU's, for equal initial weights and masks."""
    draw_keys = masks.draw_keys
    monkeypatch.setattr(masks, "draw_keys", lambda device: draw_keys(masks.CPU).to(device))

    def compare_losses(*overrides):
        actual = train("actual", *overrides, *SGD, *device_overrides)
        expected = train("expected", *overrides, *SGD, "trainer.device=cpu")
        np.testing.assert_allclose(read_losses(actual), read_losses(expected), rtol=5e-3)
        (result,) = read_results(actual)
        assert device in (result["device"], "fake")
        return result

    return compare_losses


@parametrize_backends_and_fake_device
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", NETWORKS)
def test_losses_match_cpu(compare_with_cpu, model, task):
    overrides, metric = TASKS[task]
    assert compare_with_cpu(f"model={model}", *overrides)["metric"] == metric


@parametrize_backends_and_fake_device
@pytest.mark.parametrize("feature", FEATURES)
def test_feature_losses_match_cpu(compare_with_cpu, feature):
    assert compare_with_cpu("model=gat", *FEATURES[feature])["status"] == "done"


@parametrize_backends
@pytest.mark.parametrize("task", ["multiclass nodes", "regression graphs"])
@pytest.mark.parametrize("model", NETWORKS)
def test_seed_is_reproducible(train, device_overrides, model, task):
    first, second = (
        train(out, f"model={model}", *TASKS[task][0], *device_overrides) for out in ("first", "second")
    )
    assert read_weights(first) == read_weights(second) != []


@parametrize_backends
def test_parallel_seeds_match_serial_seeds(train, device_overrides):
    parallel = train("parallel", *HIGH_DEGREE_GRAPH, *device_overrides, "runs=2", "executor.workers=2")
    serial = train("serial", *HIGH_DEGREE_GRAPH, *device_overrides, "seed=1")
    assert read_weights(serial) == read_weights(parallel)[1:] != read_weights(parallel)[:1]


@parametrize_backends
def test_resumed_run_matches_uninterrupted_run(tmp_path, device_overrides, device, kernels):
    is_interpreted = (device, kernels) == ("cpu", "triton") and not torch.cuda.is_available()
    epochs = 3 if is_interpreted else 300
    overrides = (
        *HIGH_DEGREE_GRAPH,
        *device_overrides,
        f"trainer.max_epochs={epochs}",
        f"trainer.patience={epochs}",
    )
    assert run_command(tmp_path, *overrides, "out=uninterrupted").status == 0
    process = start_command(tmp_path, *overrides, "trainer.checkpoint_seconds=0")
    wait_until(lambda: any(tmp_path.glob("outputs/*/*/*/*/checkpoint")), process)
    process.kill()
    wait_for_command(process)
    assert "resumed from epoch" in run_command(tmp_path, *overrides, "trainer.checkpoint_seconds=0").out
    assert read_weights(tmp_path / "outputs") == read_weights(tmp_path / "uninterrupted")


@parametrize_backends
@pytest.mark.parametrize("model", ["gat", "gin", "egnn_c", "pyg"])
def test_cpu_prediction_matches_recorded_loss(train, files, tmp_path, device_overrides, model):
    (result,) = read_results(train("trained", f"model={model}", *ON_EDGES, *device_overrides))
    prediction = run_command(tmp_path, "predict", "run=trained", CUDA_VISIBLE_DEVICES="")
    assert prediction.status == 0, prediction
    (graph,) = load_table(**files, edge_label="disputed").graphs
    scores = get_column(read_csv(tmp_path / "scores.csv"), "probability_1")[graph.test_mask.numpy()]
    loss = metrics.log_loss(graph.y[graph.test_mask, 0].numpy(), scores)
    assert loss == pytest.approx(result["test"]["loss"], abs=1e-4)
