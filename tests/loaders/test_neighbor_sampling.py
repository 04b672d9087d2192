from functools import partial

import numpy as np
import pytest
import torch

from gnn_runner.data.demo import load_demo
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import EGNNA, EGNNC, GAT, GCN, MLP, RGAT, Chebyshev, ConstGAT, Sage
from gnn_runner.ops.sampling import SamplingParameters
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.trainer import Trainer
from tests.commands import list_run_directories, read_results, read_weights
from tests.graphs import make_citation_dataset, make_random_edges
from tests.nn.dense_egnn import NORMALIZE, build_raw_channels
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_payment_tables,
)
from tests.training.test_loop import assert_same_weights, train

CPU = torch.device("cpu")
RELATION_OPTIONS = {"directed": True, "edge_categories": {"kind": [0, 1]}}
STAGED_NETWORKS = {
    "gat": partial(GAT, layers=3, skip=True),
    "const_gat": ConstGAT,
    "propagated gat": partial(GAT, propagation_steps=2),
    "gcn": GCN,
    "chebyshev": Chebyshev,
    "sage": Sage,
    "sage pool": partial(Sage, aggregator="pool"),
    "mlp": MLP,
    "rgat within": partial(RGAT, **RELATION_OPTIONS),
    "rgat across": partial(RGAT, softmax="across", **RELATION_OPTIONS),
    "egnn_c": partial(EGNNC, edge_dim=3, hidden=4, directed=True),
    "egnn_c symmetric": partial(EGNNC, edge_dim=3, hidden=4, normalization="symmetric", self_loops=False),
}
ROW_EGNN_A = partial(EGNNA, edge_dim=3, hidden=4, directed=True, normalization="row")
NETWORKS = STAGED_NETWORKS | {
    "egnn_a row": partial(ROW_EGNN_A, layers=3),
    "egnn_a row, fixed": partial(ROW_EGNN_A, adaptive=False, self_loops="used"),
}


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 64 * 100)


def make_edge_feature_dataset():
    dataset = make_citation_dataset()
    (graph,) = dataset.graphs
    graph.edge_attr = torch.rand(graph.num_edges, 3) * (torch.rand(graph.num_edges, 3) < 0.6)
    return dataset


def record_step_gradients(model, dataset, **settings):
    trainer, steps = Trainer(model, dataset, TrainerSettings(device="cpu", **settings)), []
    trainer.optimizer.step = lambda: steps.append([p.grad.clone() for p in model.parameters()])
    trainer.train_epoch()
    return steps


@pytest.mark.parametrize("name", NETWORKS)
def test_unlimited_fanout_matches_full_batch_gradients(name):
    dataset, model = make_edge_feature_dataset(), NETWORKS[name](40, 3)
    (full,) = record_step_gradients(model, dataset, prune=False, sparse_inputs=False, kernels=False)
    halves = record_step_gradients(model, dataset, batch_size=4, fanout=-1)
    torch.testing.assert_close(
        [(a + b) / 2 for a, b in zip(*halves, strict=True)], full, atol=1e-6, rtol=1e-4
    )


@pytest.mark.parametrize("sparse_inputs", [True, False])
@pytest.mark.parametrize("name", STAGED_NETWORKS)
def test_layerwise_inference_matches_full_batch(tiny_chunks, name, sparse_inputs):
    dataset, model = make_edge_feature_dataset(), STAGED_NETWORKS[name](40, 3).eval()
    (full,) = create_loader(model, dataset, CPU, use_subgraphs=False).load_split("val")
    (chunked,) = create_loader(model, dataset, CPU, layerwise=True, sparse_inputs=sparse_inputs).load_split(
        "val"
    )
    assert chunked.is_layerwise
    torch.testing.assert_close(chunked.compute_logits(model), full.compute_logits(model))


def test_layerwise_chunks_respect_edge_limit(tiny_chunks):
    dataset, model, sizes = make_citation_dataset(), GAT(40, 3).eval(), []
    model.layers[0].register_forward_pre_hook(lambda _, arguments: sizes.append(arguments[1][0].num_edges))
    create_loader(model, dataset, CPU, layerwise=True).load_batch(0, torch.arange(200)).compute_logits(model)
    assert max(sizes) <= 100 < sum(sizes) == model.prepare(dataset.graphs[0].edge_index, 200).num_edges


def draw_samplings(fanout, steps):
    return [SamplingParameters(fanout, *key) for key in torch.randint(2**32, (steps, 2)).tolist()]


def test_fanouts_are_ordered_from_output_to_input():
    dataset, model, max_degrees = load_demo().symmetrized, GAT(16, 4), []
    model.register_forward_pre_hook(
        lambda _, arguments: max_degrees.append([int(g.degrees.max()) for g in arguments[1]])
    )
    record_step_gradients(model, dataset, batch_size=250, fanout=[5, 2])
    assert max_degrees == [[2, 5]] * 3


def test_sampled_gcn_is_unbiased():
    edge_index, x, model = make_random_edges(10, 60), torch.eye(10), GCN(10, 10, layers=1)
    graph = model.prepare_graph(edge_index, 10)
    samples = (graph.extract_subgraph(torch.arange(10), draw_samplings(2, 1)) for _ in range(1000))
    outputs = torch.stack([model(x[nodes], hops) for nodes, hops, _ in samples]).detach()
    assert_unbiased(outputs, model(x, edge_index).detach())


def assert_unbiased(samples, expected):
    errors = samples.std(0) / len(samples) ** 0.5
    assert errors.max() > 1e-3
    assert ((samples.mean(0) - expected).abs() <= 4.5 * errors + 1e-6).all()


@pytest.mark.parametrize("normalization", NORMALIZE)
def test_sampled_egnn_c_is_unbiased(normalization):
    edge_index, edge_attr = make_random_edges(6, 30), torch.rand(30, 2) + 0.5
    model = EGNNC(6, 6, 2, normalization=normalization)
    graph, matrices = model.prepare_graph(edge_index, 6, edge_attr), []
    for _ in range(1000):
        nodes, (sampled,), _ = graph.extract_subgraph(torch.arange(6), draw_samplings(2, 1))
        matrices.append(
            sampled.left.concatenate_channels(sampled.matmul(torch.eye(6)[nodes], 0)).view(6, 2, 6)
        )
    expected = NORMALIZE[normalization](build_raw_channels(edge_index, edge_attr, 6))
    assert_unbiased(torch.stack(matrices).transpose(1, 2), expected)


def test_row_egnn_a_normalizes_over_sample():
    edge_index, edge_attr = make_random_edges(12, 60).unique(dim=1), torch.rand(60, 3) + 0.5
    graph = ROW_EGNN_A(4, 2, directed=False).prepare_graph(edge_index, 12, edge_attr[: edge_index.shape[1]])
    nodes, (channels,), _ = graph.extract_subgraph(torch.tensor([3, 7]), draw_samplings(2, 1))
    sampled = channels.to_dense()[:, :2]
    expected_weights = graph.channels.to_dense()[:, [3, 7]][:, :, nodes] * (sampled > 0)
    assert (sampled > 0).sum(2).max() == 2
    torch.testing.assert_close(sampled, expected_weights / expected_weights.sum(2, keepdim=True))


def test_rgat_sampling_keeps_every_relation():
    (graph,), model = load_demo().graphs, RGAT(16, 4, **RELATION_OPTIONS)
    full = model.prepare(graph.edge_index, graph.num_nodes, graph.edge_attr)
    sampled = model.sample_edges(full, torch.arange(graph.num_nodes), SamplingParameters(1, 5, 6))
    pairs = torch.stack([full.receivers, full.edge_type]).unique(dim=1)
    assert torch.equal(torch.stack([sampled.receivers, sampled.edge_type]), pairs)


def test_resumed_sampled_run_matches_uninterrupted_run(tmp_path):
    settings = {"batch_size": 3, "fanout": 2, "max_epochs": 6, "checkpoint_seconds": 0}
    uninterrupted, *_ = train(make_citation_dataset(), **settings)
    train(make_citation_dataset(), checkpoint=tmp_path / "checkpoint", **settings | {"max_epochs": 2})
    resumed, outcome, _ = train(make_citation_dataset(), checkpoint=tmp_path / "checkpoint", **settings)
    assert outcome.resumed_from_epoch == 2
    assert_same_weights(uninterrupted, resumed)


def test_sampled_training_is_deterministic_and_learns(gnn_run, tmp_path):
    overrides = "trainer=sampled", "trainer.batch_size=64", "trainer.fanout=4", "trainer.max_epochs=6"
    assert gnn_run(*overrides, "out=one").status == gnn_run(*overrides, "out=two").status == 0
    assert read_weights(tmp_path / "one") == read_weights(tmp_path / "two")
    assert read_results(tmp_path / "one")[0]["test"]["accuracy"] > 0.5


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=gat"],
        [*ON_NODES, "model=rgat"],
        [*ON_EDGES, "model=egnn_c", "dataset.time=time", "dataset.snapshots=3"],
        [*ON_EDGES, "model=egnn_a", "model.normalization=row"],
    ],
    ids=["nodes", "node rows", "edge rows by time", "edge rows"],
)
def test_chunk_size_does_not_change_outputs(gnn_run, tmp_path, request, overrides):
    write_payment_tables(tmp_path, *make_payment_tables())
    measurements = []
    for out in ("full", "chunked"):
        sampled = "trainer=sampled", "trainer.batch_size=100", "trainer.fanout=3", "trainer.max_epochs=2"
        assert gnn_run(*overrides, *sampled, f"out={out}").status == 0
        assert gnn_run("predict", f"run={out}").status == 0
        rows = read_csv(tmp_path / "scores.csv")
        with np.load(list_run_directories(tmp_path / out)[0] / "portrait.npz") as diagnostics:
            norms = np.linalg.norm(diagnostics["hidden"].astype(float), axis=1)
        measurements.append(
            (get_column(rows, list(rows[0])[-3]), read_results(tmp_path / out)[0]["test"]["loss"], norms)
        )
        request.getfixturevalue("tiny_chunks")
    torch.testing.assert_close(measurements[0][:2], measurements[1][:2], atol=1e-5, rtol=1e-4)
    np.testing.assert_allclose(measurements[0][2], measurements[1][2], rtol=0.05)


def test_sampled_temporal_edge_loss_matches_full_batch(gnn_run, tmp_path):
    write_payment_tables(tmp_path, *make_payment_tables())
    overrides = *ON_EDGES, "dataset.time=time", "dataset.snapshots=3", "model=egnn_c", "model.dropout=0"
    # With this learning rate, each snapshot's loss is that of the initial weights, in any batch order.
    overrides = *overrides, "trainer.max_epochs=1", "trainer.lr=1e-9"
    gnn_run(*overrides, "out=full")
    gnn_run(*overrides, "trainer=sampled", "trainer.fanout=-1", "trainer.batch_size=7", "out=sampled")
    full, sampled = (
        read_csv(list_run_directories(tmp_path / out)[0] / "history.csv") for out in ("full", "sampled")
    )
    assert get_column(sampled, "train_loss") == pytest.approx(get_column(full, "train_loss"), rel=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer=sampled model=egnn_a", "model.normalization=row"),
        ("trainer=sampled model=egnn_a model.support=edges", "sums of learned attention"),
        ("trainer=sampled model=egnn_a model.normalization=symmetric", "sums of learned attention"),
        (
            "trainer=sampled model=pyg model.conv=GPSConv model.args.conv=null",
            "on a subgraph of up to 16 hops",
        ),
        ("trainer=sampled model=forest", "is for networks"),
        ("trainer=sampled trainer.fanout=[5,5,5]", "lists 3 values, but GAT has 2 hops"),
        ("trainer=sampled trainer.fanout=0", "trainer.fanout must be"),
        ("trainer=sampled trainer.prune=false", "trainer.prune=false is not for"),
        ("trainer=sampled trainer.batch_size=null trainer.fanout=null", "cannot be null"),
        ("trainer=sampled model=mlp trainer.fanout=3", "has no neighbors"),
        ("trainer=sampled model=egnn_a model.normalization=row trainer.fanout=[3,4]", "must be one number"),
        ("trainer.fanout=5", "Add trainer=sampled"),
        ("+trainer.fanout=5", "trainer=sampled sets both"),
    ],
)
def test_invalid_sampling_options_fail_before_training(gnn_run, tmp_path, overrides, message):
    result = gnn_run(*overrides.split())
    assert result.status == 2 and message in result.err
    assert not (tmp_path / "outputs").exists()
