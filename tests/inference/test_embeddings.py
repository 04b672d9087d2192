import duckdb
import numpy as np
import pytest
import torch

import gnn_runner
from gnn_runner.data.generated import load_generated
from gnn_runner.loaders import layerwise
from gnn_runner.training.saved_model import load_model
from tests.commands import list_run_directories, write_custom_model
from tests.table_fixtures import ON_EDGES, make_payment_tables, write_payment_tables

ONE_EPOCH = "trainer.max_epochs=1"
SMALL_GRAPH = "dataset=generated", "dataset.num_nodes=100", "dataset.num_edges=400", ONE_EPOCH


def read_embeddings(path):
    """Return the id columns as lists, and the embedding matrix."""
    columns = duckdb.sql(f"FROM '{path}'").fetchnumpy()
    names = [name for name in columns if name.startswith("embedding_")]
    values = np.stack([np.ma.filled(columns.pop(name), np.nan) for name in names], 1)
    return {name: column.tolist() for name, column in columns.items()}, torch.from_numpy(values).float()


def test_node_embeddings_match_dense_formula(gnn_run, tmp_path):
    gnn_run("model=mlp", "model.activation=relu", *SMALL_GRAPH)
    result = gnn_run("predict", "run=outputs", "embeddings=embeddings.csv.gz")
    ids, embeddings = read_embeddings(tmp_path / "embeddings.csv.gz")
    assert f"width {embeddings.shape[1]} to embeddings.csv.gz" in result.out
    assert ids == {"id": list(range(100))}
    layer = load_model(list_run_directories(tmp_path)[0]).layers[0]
    expected = (load_generated(100, 400).graphs[0].x @ layer.weight + layer.bias).relu()
    torch.testing.assert_close(embeddings, expected)


@pytest.mark.parametrize(
    "overrides",
    [
        ("model=gat", *SMALL_GRAPH),
        ("model=egnn_c", *SMALL_GRAPH),
        ("model=gcn", "model.jumping_knowledge=cat", *SMALL_GRAPH),
        ("model=pyg", "model.conv=GCN2Conv", "model.args.alpha=0.1", *SMALL_GRAPH),
        ("model=pyg", *ON_EDGES, ONE_EPOCH),
    ],
)
def test_layerwise_inference_gives_same_embeddings(gnn_run, tmp_path, monkeypatch, overrides):
    write_payment_tables(tmp_path, *make_payment_tables())
    gnn_run(*overrides)
    expected = gnn_runner.predict("outputs", return_embeddings=True)
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 20_000)
    actual = gnn_runner.predict("outputs", return_embeddings=True)
    assert len(actual.embeddings) == actual.row_count and actual.embeddings.std() > 0
    np.testing.assert_allclose(actual.embeddings, expected.embeddings, atol=1e-5)


def test_edge_embeddings_reproduce_probabilities_across_snapshots(gnn_run, tmp_path):
    write_payment_tables(tmp_path, *make_payment_tables())
    gnn_run("model=gcn", *ON_EDGES, "dataset.time=time", "dataset.snapshots=3", ONE_EPOCH)
    columns = gnn_runner.predict("outputs", embeddings="embeddings.parquet").columns
    ids, embeddings = read_embeddings(tmp_path / "embeddings.parquet")
    assert ids == {name: columns[name].tolist() for name in ("row", "source", "target")}
    head = load_model(list_run_directories(tmp_path)[0]).requires_grad_(False)
    logits = (embeddings @ head.read_out.weight + head.read_out.bias) * head.scale + head.shift
    np.testing.assert_allclose(logits.sigmoid()[:, 0], columns["probability_1"], atol=1e-6)


def test_molecule_embeddings_have_ids_and_blanks_for_invalid_smiles(gnn_run, tmp_path):
    rows = [f"m{size},{'C' * size}O,{size / 3}" for size in range(1, 31)]
    (tmp_path / "train.csv").write_text("\n".join(["id,smiles,y", *rows]))
    (tmp_path / "new.csv").write_text("id,smiles\na,CCO\nb,C(\nc,OCC")
    gnn_run("model=gcn", "dataset=smiles", "dataset.path=train.csv", "dataset.label=y", ONE_EPOCH)
    gnn_run("predict", "run=outputs", "dataset.path=new.csv", "embeddings=embeddings.parquet")
    ids, embeddings = read_embeddings(tmp_path / "embeddings.parquet")
    assert list(ids) == ["row", "smiles", "id"] and ids["id"] == ["a", "b", "c"]
    assert embeddings[1].isnan().all()
    torch.testing.assert_close(embeddings[0], embeddings[2])


CUSTOM_MODEL = """
import torch
class Model(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.last = torch.nn.Linear(in_channels, 7), torch.nn.Linear(7, out_channels)
    def forward(self, x, edge_index):
        return self.last(self.first(x))
"""
METHOD = "    def compute_embeddings(self, x, edge_index): return "


@pytest.mark.parametrize(
    ("method", "status", "message"),
    [("", 0, "width 7"), (f"{METHOD}x[:, :3]", 0, "width 3"), (f"{METHOD}x[:3]", 2, "shape [nodes, width]")],
)
def test_custom_model_embeddings(gnn_run, tmp_path, method, status, message):
    name = f"embedding_model_{len(method)}"
    gnn_run(*write_custom_model(tmp_path, name, CUSTOM_MODEL + method), *SMALL_GRAPH)
    result = gnn_run("predict", "run=outputs", "trust_code=true", "embeddings=embeddings.csv")
    assert result.status == status and message in result.out + result.err


@pytest.mark.parametrize(
    ("overrides", "file_name", "message"),
    [
        (("model=mlp",), "notes.csv", "embeddings=notes.csv exists and would be overwritten"),
        (("model=mlp",), "./scores.csv", "name the same file"),
        (("model=mlp",), "embeddings.npy", "must be a file that ends in"),
        (("model=mlp", "model.layers=1"), "embeddings.csv", "has no hidden layer"),
    ],
)
def test_invalid_request_writes_no_file(gnn_run, tmp_path, overrides, file_name, message):
    (tmp_path / "notes.csv").write_text("notes")
    gnn_run(*overrides, *SMALL_GRAPH)
    result = gnn_run("predict", "run=outputs", f"embeddings={file_name}")
    assert result.status == 2 and message in result.err
    assert [path.read_text() for path in tmp_path.glob("*.csv")] == ["notes"]


def test_embeddings_of_several_seeds_are_rejected(gnn_run):
    for seed in range(2):
        gnn_run("model=mlp", f"seed={seed}", *SMALL_GRAPH)
    result = gnn_run("predict", "run=outputs", "embeddings=embeddings.csv")
    assert result.status == 2 and "embeddings requires one run" in result.err
