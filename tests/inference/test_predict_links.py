import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import gnn_runner
from gnn_runner.data.sources import load_recorded_dataset
from gnn_runner.data.tables.load import load_table
from gnn_runner.data.tables.schema import ParseOptions
from gnn_runner.errors import InputError
from gnn_runner.inference import predict_links
from gnn_runner.inference.pair_table import NodeLookup, read_pair_table
from gnn_runner.inference.top_links import find_top_links
from gnn_runner.loaders import subgraph
from gnn_runner.runs.model_metadata import read_model_metadata
from gnn_runner.training.saved_model import load_model
from tests.table_fixtures import get_column, make_payment_tables, read_csv, write_csv

OVERRIDES = "dataset.task=link_prediction", "trainer.max_epochs=2", "executor.workers=1"
EDGES = [
    {key: edge[key] for key in ("source", "target", "amount", "time")}
    for edge in make_payment_tables(accounts=30, payments=150)[1]
]
IDS = list(dict.fromkeys([edge[key] for key in ("source", "target") for edge in EDGES]))
LINKS = {frozenset((edge["source"], edge["target"])) for edge in EDGES}


def train_on_edges(directory, edges, *overrides):
    path = write_csv(directory / "edges.csv", edges)
    table_overrides = ["dataset=table", f"dataset.edges={path}", f"out={directory}", "model=gcn"]
    return gnn_runner.run_experiment([*table_overrides, *OVERRIDES, *overrides])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Two seeds, with different splits and the dot-product decoder."""
    return train_on_edges(tmp_path_factory.mktemp("links"), EDGES, "runs=2")


def predict_probabilities(run, pairs, **options):
    return gnn_runner.predict(run, pairs=pairs, **options).columns["probability"]


def test_chunked_search_matches_dense_ranking():
    scores, sources = torch.randn(12, 12), torch.tensor([7, 0, 3, 11, 5])
    # Node 3 has fewer than `top_k` candidates.
    known_pairs = torch.cat([torch.randint(12, (2, 30)), torch.tensor([[3] * 10, list(range(10))])], 1)
    excluded = {*map(tuple, known_pairs.T.tolist()), *((node, node) for node in range(12))}
    expected = [
        [source, target, rank]
        for source in sources.tolist()
        for rank, target in enumerate(
            [t for t in scores[source].argsort(descending=True).tolist() if (source, t) not in excluded][:4],
            1,
        )
    ]
    links = find_top_links(scores.__getitem__, sources, known_pairs, 12, top_k=4, chunk_size=2)
    assert torch.vstack([links.pairs, links.ranks]).T.tolist() == expected
    assert links.scores.equal(scores[tuple(links.pairs)])


@pytest.mark.parametrize("decoder", ["dot", "mlp"])
def test_top_links_are_the_best_unlinked_pairs(gnn_run, results, tmp_path, monkeypatch, decoder):
    monkeypatch.setattr(predict_links, "MAX_SOURCES_PER_CHUNK", 8)
    monkeypatch.setattr(predict_links, "PAIRS_PER_BLOCK", 100)
    if decoder == "mlp":
        results = train_on_edges(tmp_path, EDGES, "readout.decoder=mlp", "dataset.time=time")
    run = results[0].directory.parent
    assert gnn_run("predict", f"run={run}", "top_k=3").status == 0
    rows = read_csv(tmp_path / "scores.csv")
    pairs = [(a, b) for a in IDS for b in IDS if a != b and frozenset((a, b)) not in LINKS]
    seed_probabilities = [predict_probabilities(result.directory, pairs) for result in results]
    expected = dict(zip(pairs, np.mean(seed_probabilities, 0), strict=True))
    assert len(rows) == 3 * len(IDS)
    for row in rows:
        ranking = sorted(
            (value for pair, value in expected.items() if pair[0] == row["source"]), reverse=True
        )
        assert float(row["probability"]) == pytest.approx(expected[row["source"], row["target"]], abs=1e-5)
        assert float(row["probability"]) == pytest.approx(ranking[int(row["rank"]) - 1], abs=1e-5)


@pytest.mark.parametrize("is_layerwise", [False, True])
def test_embeddings_reproduce_dot_product_scores(results, monkeypatch, is_layerwise):
    run = results[0].directory
    expected = predict_probabilities(run, [(IDS[0], node_id) for node_id in IDS])
    monkeypatch.setattr(subgraph, "fits_one_chunk", lambda *_: not is_layerwise)
    predictions = gnn_runner.predict(run, node=IDS[0], return_embeddings=True)
    by_id = dict(zip(predictions.embedding_ids["id"], predictions.embeddings, strict=True))
    bias = load_model(run).decoder.bias.item()
    logits = np.array([by_id[IDS[0]] @ by_id[node_id] + bias for node_id in IDS])
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), expected, atol=1e-5)
    assert predictions.columns["source"].tolist() == [IDS[0]] * 10


def test_training_edges_reproduce_test_score_of_table(results):
    result = results[1]
    (graph,) = load_table(
        edges=str(result.directory.parents[3] / "edges.csv"), task="link_prediction", split_seed=1
    ).graphs
    ids = gnn_runner.predict(result.directory, node=IDS[0], return_embeddings=True).embedding_ids["id"]
    pairs, labels = ids[graph.ends[:, graph.test_mask].T.numpy()], graph.y[graph.test_mask, 0].numpy()
    held_out = gnn_runner.predict(result.directory, pairs=pairs, message_edges="train")
    assert roc_auc_score(labels, held_out.columns["probability"]) == pytest.approx(result.test["roc_auc"])
    assert held_out.columns["split"].tolist() == ["test" if label else None for label in labels]
    assert held_out.columns["linked"].tolist() == labels.tolist() and not held_out.notes
    assert "set message_edges=train" in gnn_runner.predict(result.directory, pairs=pairs).notes[0]


def test_training_edges_reproduce_test_score_of_built_in_dataset(tmp_path):
    (result,) = gnn_runner.run_experiment(
        [
            "dataset=generated",
            "dataset.num_nodes=200",
            "dataset.num_edges=1000",
            "model=gcn",
            f"out={tmp_path}",
            *OVERRIDES,
        ]
    )
    record = read_model_metadata(result.directory / "model.json")["dataset"]
    (graph,) = load_recorded_dataset(record, trust_code=False).graphs
    pairs, labels = graph.ends[:, graph.test_mask].T, graph.y[graph.test_mask, 0]
    probabilities = predict_probabilities(result.directory, pairs, message_edges="train")
    assert roc_auc_score(labels, probabilities) == pytest.approx(result.test["roc_auc"], abs=1e-4)
    assert not np.allclose(probabilities, predict_probabilities(result.directory, pairs))


def test_bipartite_links_join_sources_to_targets(tmp_path):
    edges = [{"source": f"user{edge['source']}", "target": f"item{edge['target']}"} for edge in EDGES]
    reversed_edges = [{"source": edge["target"], "target": edge["source"]} for edge in edges]
    (result,) = train_on_edges(tmp_path, edges + reversed_edges)
    columns = gnn_runner.predict(result.directory, top_k=100).columns
    sources, targets = ({edge[key] for edge in edges} for key in ("source", "target"))
    expected = {(a, b) for a in sources for b in targets} - {tuple(edge.values()) for edge in edges}
    assert set(zip(columns["source"], columns["target"], strict=True)) == expected
    with pytest.raises(InputError, match="is only a target"):
        gnn_runner.predict(result.directory, node=edges[0]["target"])


def test_explained_change_equals_deleting_the_row(gnn_run, results, tmp_path):
    run, pair = results[0].directory, [IDS[:2]]
    pair_options = f"source={IDS[0]}", f"target={IDS[1]}"
    assert (
        gnn_run("explain", f"run={run}", *pair_options, "candidates=2", "top=2", "to=edges.csv").status == 0
    )
    rows = read_csv(tmp_path / "edges.csv")
    row_index = int(rows[0]["row"]) - 2
    overrides = f"dataset.edges={write_csv(tmp_path / 'new.csv', EDGES[:row_index] + EDGES[row_index + 1 :])}"
    changed = gnn_runner.predict(run, [overrides], pairs=pair).columns["probability"]
    expected = changed[0] - predict_probabilities(run, pair)[0]
    assert get_column(rows, "change if removed")[0] == pytest.approx(expected, abs=1e-6) != 0


@pytest.mark.parametrize(
    ("text", "column_names", "rows"),
    [
        ("note,payee,payer\nx,7,36\ny,=a+b,7\n", (), [2, 3]),
        ("\ufeffCandidates\ndst_id;src_id\n7;36.0\n'=a+b;7\n", (), [3, 4]),
        ("36 7\n7 =a+b\n", (), [1, 2]),
        ("left,right\n36,7\n7,=a+b\n", (), [2, 3]),
        ("weight,b,a\n1,7,36\n2,=a+b,7\n", ("a", "b"), [2, 3]),
        ("36,7,1\n7,=a+b,2\n", ("a", "b", "weight"), [1, 2]),
    ],
)
def test_pair_file_formats(tmp_path, text, column_names, rows):
    (path := tmp_path / "pairs.csv").write_text(text, encoding="utf-8")
    lookup = NodeLookup(np.array(["36", "7", "=a+b"], object))
    table = read_pair_table(str(path), [lookup] * 2, ParseOptions(), column_names, ("payer", "payee"))
    assert table.pairs.T.tolist() == [[0, 1], [1, 2]] and table.rows.tolist() == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict pairs=pairs.csv", "pairs.csv, row 3, column target: 'nobody' is not the id"),
        ("predict pairs=wide.csv", "Set pair_columns=SOURCE,TARGET"),
        ("predict pairs=pairs.csv to=pairs.csv overwrite=true", "is an input"),
        ("predict pairs=pairs.csv top_k=3", "top_k= selects new links"),
        ("predict pair_columns=a,b", "requires pairs=FILE"),
        ("predict node=nobody", "there is no node 'nobody'"),
        ("explain node=001", "Give source=ID target=ID"),
        ("explain source=001", "requires both"),
    ],
)
def test_invalid_options_are_reported(gnn_run, results, tmp_path, arguments, message):
    (tmp_path / "pairs.csv").write_text("source,target\n001,002\n003,nobody\n")
    (tmp_path / "wide.csv").write_text("a,b,c\n001,002,003\n")
    command = gnn_run(*arguments.split(), f"run={results[0].directory}")
    assert command.status == 2 and message in command.err


def test_link_options_require_a_link_model(gnn_run):
    gnn_run("model=mlp", "trainer.max_epochs=1")
    command = gnn_run("predict", "run=outputs", "top_k=3")
    assert command.status == 2 and "top_k= is for a run of dataset.task=link_prediction" in command.err
