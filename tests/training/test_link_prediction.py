"""Tests the decoders, the training and the command line of link prediction."""

import pytest
import torch

from gnn_runner.data.links import LinkOptions, convert_to_links
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import BUILT_IN_NETWORKS, GCN
from gnn_runner.nn.heads.link import LinkHead
from gnn_runner.training.loop import fit
from gnn_runner.training.saved_model import load_model
from gnn_runner.training.settings import TrainerSettings
from tests.commands import list_run_directories, read_results
from tests.data.test_links import make_dataset, make_rows
from tests.graphs import assert_same_with_gradients
from tests.table_fixtures import write_csv

LINK_OVERRIDES = "dataset.task=link_prediction", "trainer.max_epochs=2", "executor.workers=1"
CPU = torch.device("cpu")


def build_head(in_channels=4, decoder="dot", directed=False):
    torch.manual_seed(0)
    return LinkHead(GCN(in_channels, 8, dropout=0.1), 8, decoder=decoder, hidden=5, directed=directed)


def train_head(dataset, checkpoint=None, **options):
    model = build_head(dataset.num_features)
    settings = TrainerSettings(device="cpu", threads=1, lr=0.02, metric="roc_auc", **options)
    return model, fit(model, dataset, settings, checkpoint=checkpoint)


@pytest.mark.parametrize(("decoder", "directed"), [("dot", False), ("mlp", False), ("mlp", True)])
def test_decoder_matches_dense_formula(decoder, directed):
    head = build_head(decoder=decoder, directed=directed)
    parameters = dict(head.decoder.named_parameters())
    for parameter in parameters.values():
        torch.nn.init.normal_(parameter)
    z, pairs = torch.randn(12, 8, requires_grad=True), torch.randint(12, (2, 50))
    if decoder == "dot":
        matrix = z @ z.T + parameters["bias"]
    else:
        hidden = (z @ parameters["source_weight"])[:, None] + z @ parameters["target_weight"]
        hidden = torch.nn.functional.leaky_relu(hidden + parameters["hidden_bias"], 0.2)
        matrix = hidden @ parameters["vector"] + parameters["bias"]
        matrix = matrix if directed else (matrix + matrix.T) / 2
    torch.testing.assert_close(head.score_all(z[:5], z), matrix[:5], atol=1e-4, rtol=1e-4)
    inputs = [z, *parameters.values()]
    assert_same_with_gradients(head.score_pairs(z, pairs), inputs, matrix[pairs[0], pairs[1]], inputs)


def test_full_pruned_and_layerwise_logits_are_equal(monkeypatch):
    dataset, model = convert_to_links(make_dataset(), LinkOptions()), build_head().eval()
    (graph,) = dataset.graphs
    indices = dataset.get_labelled_indices(graph, "val")
    expected = model(graph.x, graph.edge_index, pairs=graph.ends[:, indices])
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 8000)
    for options in ({"use_subgraphs": False}, {}, {"layerwise": True}):
        (batch,) = create_loader(model, dataset, CPU, **options).load_split("val")
        assert batch.is_layerwise == ("layerwise" in options)
        torch.testing.assert_close(batch.compute_logits(model), expected)


def test_redraw_changes_only_the_training_negatives():
    dataset, model = convert_to_links(make_dataset(), LinkOptions()), build_head().eval()
    (graph,), loader = dataset.graphs, create_loader(model, dataset, CPU)
    ends, indices = graph.ends.clone(), torch.arange(len(graph.y))
    logits = []
    for _ in range(2):
        loader.redraw_targets()
        logits.append(loader.load_full_batch(0, indices).compute_logits(model)[:, 0])
    is_changed, is_training_negative = logits[0] != logits[1], graph.train_mask & (graph.y[:, 0] == 0)
    assert not is_changed[~is_training_negative].any()
    assert is_changed[is_training_negative].float().mean() > 0.95
    assert torch.equal(graph.ends, ends)


@pytest.mark.parametrize("options", [{}, {"batch_size": 256, "fanout": 3}])
def test_resumed_run_is_bit_exact(tmp_path, options):
    dataset = convert_to_links(make_dataset(), LinkOptions())
    expected_model, expected = train_head(dataset, max_epochs=4, **options)
    train_head(dataset, tmp_path / "checkpoint", max_epochs=2, **options)
    model, result = train_head(dataset, tmp_path / "checkpoint", max_epochs=4, **options)
    assert (result.resumed_from_epoch, result.test) == (2, expected.test)
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict(), atol=0, rtol=0)


def test_random_graph_scores_at_chance_unless_held_out_edges_carry_messages():
    options = LinkOptions(shares=[0.6, 0.1, 0.3], random_features=64)
    dataset = convert_to_links(make_dataset(3000, 1000), options)
    assert train_head(dataset.symmetrized, max_epochs=15)[1].test["roc_auc"] == pytest.approx(0.5, abs=0.05)
    leaking = convert_to_links(make_dataset(3000, 1000), options)
    leaking.graphs[0].update(leaking.full_graph.to_dict())
    assert train_head(leaking.symmetrized, max_epochs=15)[1].test["roc_auc"] > 0.7


def test_command_trains_on_an_edge_list_with_one_split_per_seed(gnn_run, tmp_path):
    write_csv(tmp_path / "edges.csv", make_rows())
    arguments = "model=gcn", "dataset=table", "dataset.edges=edges.csv", "readout.decoder=mlp"
    for seed in range(2):
        command = gnn_run(*arguments, f"seed={seed}", *LINK_OVERRIDES)
        assert command.status == 0, command
    first, second = read_results(tmp_path)
    assert {"roc_auc", "pr_auc", "mrr", "hits_at_10"} < first["test"].keys()
    assert first["digests"]["split"] != second["digests"]["split"]
    assert load_model(list_run_directories(tmp_path)[0]).directed


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN_NETWORKS)
def test_every_network_is_an_encoder(gnn_run, tmp_path, name):
    write_csv(tmp_path / "edges.csv", make_rows())
    command = gnn_run(f"model={name}", "dataset=table", "dataset.edges=edges.csv", *LINK_OVERRIDES)
    assert command.status == 0, command
    assert "test roc_auc" in command.out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("dataset.split=per_class", "dataset.split must be"),
        ("dataset.folds=3", "dataset.folds has no effect"),
        ("readout.hidden=8", "readout.hidden has no effect"),
        ("trainer.consistency_weight=1", "trainer.consistency_weight is not for"),
        ("dataset=table dataset.edges=edges.csv dataset.edge_label=kind", "dataset.edge_label has no effect"),
    ],
)
def test_inapplicable_option_is_rejected(gnn_run, tmp_path, overrides, message):
    write_csv(tmp_path / "edges.csv", make_rows(20))
    command = gnn_run(*overrides.split(), *LINK_OVERRIDES)
    assert command.status == 2
    assert message in command.err
