"""A node is scored from the rows up to its time plus `dataset.observation_window`, and from no later row."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
import torch
from torch.nn.functional import elu
from torch_geometric.data import Data

from gnn_runner.data.tables.durations import format_duration, parse_duration
from gnn_runner.data.tables.load import create_table_config, load_table
from gnn_runner.data.tables.role_inference import open_tables
from gnn_runner.data.tables.schema_inference import infer_schema
from gnn_runner.data.tables.snapshots import SnapshotBuilder, fit_window
from gnn_runner.data.tables.source import open_database
from gnn_runner.errors import InputError
from gnn_runner.loaders import layerwise
from gnn_runner.loaders.factory import create_loader
from gnn_runner.nn import GCN, TableHead
from gnn_runner.training import memory_estimation
from gnn_runner.training.settings import TrainerSettings
from tests.commands import NETWORKS, TREES, read_results
from tests.table_fixtures import (
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

WINDOW = 40
OPTIONS = {"label": "risky", "time": "time", "snapshots": 2, "observation_window": WINDOW}
OVERRIDES = *ON_NODES, "dataset.time=time", "dataset.snapshots=2", f"dataset.observation_window={WINDOW}"


def make_tables(seed=0):
    """Return payment tables whose times are multiples of 20, so that many edges are at a scoring time."""
    return [
        [row | {"time": row["time"] // 20 * 20} for row in rows]
        for rows in make_payment_tables(60, 300, seed)
    ]


def analyze_tables(directory, nodes, edges, **options):
    config = create_table_config(write_payment_tables(directory, nodes, edges) | OPTIONS | options)
    with open_database() as connection:
        analysis = infer_schema(config, *open_tables(config, connection))
    return analysis.tables, fit_window(analysis.tables, analysis.schema, analysis.split.set_indices == 0)


def make_opening_tables(account_count=150):
    """Return accounts that pay only after their date. The positives pay large amounts."""
    random = np.random.default_rng(0)
    nodes, edges = [], []
    for index in range(account_count):
        day, is_positive = date(2024, 1, 1 + index % 30), random.random() < 0.3
        nodes.append(
            {"id": f"a{index}", "time": day, "age": random.integers(18, 80), "risky": int(is_positive)}
        )
        for delay in random.integers(3, size=2):
            amount = random.integers(10, 100) + 900 * is_positive
            edges.append(
                {
                    "source": f"a{index}",
                    "target": f"m{random.integers(9)}",
                    "time": day + timedelta(int(delay)),
                    "amount": amount,
                }
            )
    return nodes, edges


@pytest.mark.parametrize(
    ("value", "has_dates", "expected", "text"),
    [
        ("3d", True, 259_200, "3d"),
        ("1.5 H", True, 5_400, "90min"),
        ("14d", True, 1_209_600, "2w"),
        (0, True, 0, "0"),
        (2.5, False, 2.5, "2.5"),
        ("1e3", False, 1000, "1000"),
    ],
)
def test_parse_duration(value, has_dates, expected, text):
    assert parse_duration("key", value, has_dates) == expected
    assert format_duration(expected, has_dates) == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"observation_window": value}, "without a unit") for value in ("3d", -1, "nan", "inf", "", "x")),
        ({"time": None, "snapshots": 12}, "no effect without dataset.time"),
        ({"label": None, "edge_label": "disputed"}, "no effect without labels on nodes"),
        ({"label": None, "task": "link_prediction"}, "no effect without labels on nodes"),
    ],
)
def test_invalid_window_is_rejected(tmp_path, options, message):
    with pytest.raises(InputError, match=f"dataset.observation_window.*{message}"):
        analyze_tables(tmp_path, *make_tables(), **options)


@pytest.mark.parametrize("directed", [True, False])
def test_window_inputs_match_dense_formula(tmp_path, directed):
    tables, schema = analyze_tables(tmp_path, *make_tables(), directed=directed, edge_features="amount")
    amounts = schema.edge_features[0].rescale(tables.values["edges"]["amount"])
    incoming_first = [[1], [0]] if directed else [[0, 1]]
    for snapshot in SnapshotBuilder(tables, schema.model_copy(update={"window_mean": []})):
        graph = snapshot.graph
        for row, node in enumerate(snapshot.rows.tolist()):
            scoring_time = tables.node_time[node] + WINDOW
            is_visible = tables.edge_time <= scoring_time
            edge_index, aggregates, counts = tables.edge_index[:, is_visible], [], []
            degrees = np.bincount(edge_index.ravel(), minlength=len(tables.ids))
            for sides, group in zip(incoming_first, range(len(incoming_first))[::-1], strict=True):
                values = np.concatenate([amounts[is_visible][edge_index[side] == node] for side in sides])
                neighbors = np.concatenate([edge_index[1 - side, edge_index[side] == node] for side in sides])
                logarithms = np.log1p(degrees[neighbors] if len(values) else [0])
                counts.insert(0, [np.log1p(len(values)), logarithms.mean(), logarithms.max()])
                scaled = np.arcsinh(values if len(values) else [0])
                aggregates += [
                    np.log1p(len(values)),
                    np.arcsinh(values.sum()),
                    scaled.mean(),
                    scaled.max(),
                    -scaled.min(),
                ]
                actual = graph.neighbors[slice(*graph.neighbor_offsets[row, group : group + 2])]
                assert sorted(snapshot.nodes[actual].tolist()) == sorted(neighbors)
                is_hidden = tables.node_time[snapshot.nodes[actual].numpy()] > scoring_time
                assert (graph.x[actual, 2] == 0).tolist() == is_hidden.tolist()
            expected = [*aggregates, *np.transpose(counts).ravel()]
            np.testing.assert_allclose(graph.row_attr[row, snapshot.window.columns], expected, atol=1e-5)


def test_remove_edges_matches_tables_without_them(tmp_path):
    tables, schema = analyze_tables(tmp_path, *make_tables())
    snapshot, row = list(SnapshotBuilder(tables, schema))[1], 5
    own_edges, neighbor_edges = snapshot.window.find_edges(row)
    edges = torch.cat([own_edges[-2:], neighbor_edges[::3], torch.tensor([tables.edge_time.argmax()])])
    actual = Data(**snapshot.graph.to_dict() | snapshot.window.remove_edges(snapshot.graph, row, edges))
    expected = list(SnapshotBuilder(tables.select_edges(~np.isin(np.arange(300), edges)), schema))[1]
    torch.testing.assert_close(actual.row_attr[row], expected.graph.row_attr[row])
    assert not torch.equal(actual.row_attr[row], snapshot.graph.row_attr[row])
    actual_nodes, expected_nodes = (
        [part.tolist() for part in nodes[graph.neighbors].tensor_split(graph.neighbor_offsets[row])[1:-1]]
        for nodes, graph in ((snapshot.nodes, actual), (expected.nodes, expected.graph))
    )
    assert actual_nodes == expected_nodes


def test_head_matches_dense_formula_with_every_loader(tmp_path, monkeypatch):
    dataset = load_table(**write_payment_tables(tmp_path, *make_tables()), **OPTIONS)
    graph, indices = dataset.graphs[1], torch.tensor([7, 0, 3])
    fields = TableHead.build_fields({"hidden": 5}, 1, {}, graph)["rows"]
    model = TableHead(GCN(dataset.num_features, 4), 4, **fields).eval()
    features = torch.cat([elu(model.network(graph.x, graph.edge_index)), graph.x], 1)
    means = [
        torch.cat(
            [features[part].mean(0).nan_to_num() for part in graph.neighbors.tensor_split(bounds)[1:-1]]
        )
        for bounds in graph.neighbor_offsets[indices]
    ]
    inputs = torch.cat([features[graph.ends[0, indices]], graph.row_attr[indices], torch.stack(means)], 1)
    weight = torch.cat([model.end_weight, model.row_weight, model.neighbor_weight])
    expected = model.read_out((inputs @ weight + model.hidden_bias).relu(), ())
    monkeypatch.setattr(layerwise, "VALUES_PER_CHUNK", 2000)
    for options in ({"use_subgraphs": False}, {}, {"layerwise": True}):
        batch = create_loader(model, dataset, torch.device("cpu"), **options).load_batch(1, indices)
        assert batch.is_layerwise == ("layerwise" in options)
        torch.testing.assert_close(batch.compute_logits(model), expected, atol=1e-5, rtol=1e-4)
    monkeypatch.setattr(memory_estimation, "SCALED_GRAPH_SIZE", 500)
    empty_graph = Data(**graph.to_dict() | {"neighbor_offsets": torch.zeros_like(graph.neighbor_offsets)})
    dense_bytes, empty_bytes = (
        memory_estimation.estimate_step_memory(
            model, replace(dataset, graphs=(item,)), item, TrainerSettings(), torch.device("cpu")
        )
        for item in (graph, empty_graph)
    )
    assert dense_bytes > empty_bytes > 0


@pytest.mark.parametrize(
    ("seed", "overrides"),
    [
        (1, "model=gcn trainer=sampled trainer.fanout=2 trainer.batch_size=16 dataset.summaries=false"),
        (2, "model=egnn_c dataset.shuffle_edge_features=true dataset.entity_columns=plan"),
        *(
            pytest.param(seed, f"model={name}", marks=pytest.mark.slow)
            for seed, name in enumerate((*NETWORKS, *TREES), 3)
        ),
    ],
)
def test_score_is_independent_of_rows_after_scoring_time(gnn_run, tmp_path, seed, overrides):
    def predict_scores(tables):
        write_payment_tables(tmp_path, *tables)
        files = "dataset.nodes=accounts.csv", "dataset.edges=payments.csv"
        result = gnn_run("predict", "run=outputs", *files, "history=replace")
        assert result.status == 0, result.err
        return get_column(read_csv(tmp_path / "scores.csv"), "probability_yes")[:60]

    tables = make_tables()
    write_payment_tables(tmp_path, *tables)
    size_override = (
        "model.min_leaf=2" if overrides.removeprefix("model=") in TREES else "trainer.max_epochs=2"
    )
    result = gnn_run(*OVERRIDES, *overrides.split(), size_override)
    assert result.status == 0, result.err
    before, scoring_times = predict_scores(tables), get_column(tables[0], "time") + WINDOW
    time = np.random.default_rng(seed).choice(scoring_times[scoring_times < 900])
    changed = [
        [
            row if row["time"] <= time else other | {"time": max(other["time"], time + 1)}
            for row, other in zip(rows, others, strict=True)
        ]
        for rows, others in zip(tables, make_tables(seed), strict=True)
    ]
    changed[0].append(tables[0][0] | {"id": "new", "time": time + 1})
    changed[1] += [edge | {"target": "new", "time": time + 1} for edge in tables[1][:60]]
    after, is_earlier = predict_scores(changed), scoring_times <= time
    np.testing.assert_allclose(after[is_earlier], before[is_earlier], atol=1e-6)
    assert np.abs(after - before)[~is_earlier].max() > 1e-4


def test_accounts_without_history_need_a_window(gnn_run, tmp_path):
    write_payment_tables(tmp_path, *make_opening_tables())
    overrides = *ON_NODES, "dataset.time=time", "dataset.snapshots=2", "model=gcn", "trainer.max_epochs=15"
    result = gnn_run(*overrides)
    assert result.status == 2 and "with edges, 0 have" in result.err and "observation_window=3d" in result.err
    assert "with the unit" in gnn_run(*overrides, "dataset.observation_window=3").err
    result = gnn_run(*overrides, "dataset.observation_window=3d")
    assert "The observation window of 5 nodes extends past the end" in result.out + result.err
    assert read_results(tmp_path)[0]["test"]["pr_auc"] == 1


def test_leakage_check_covers_the_window(tmp_path):
    nodes, edges = make_opening_tables()
    edges = [
        edge | {"time": edge["time"] + timedelta(1), "blocked": int(edge["amount"] > 900)} for edge in edges
    ]
    options = write_payment_tables(tmp_path, nodes, edges) | OPTIONS
    assert not load_table(**options | {"observation_window": 0}).validation_errors
    (error,) = load_table(**options | {"observation_window": "3d"}).validation_errors
    assert "blocked probably leaks" in error


def test_entity_edge_count_is_exact_at_each_row(tmp_path):
    rows = [
        {"id": index, "time": index // 2, "device": f"d{index // 6}", "risky": index % 2}
        for index in range(60)
    ]
    options = {"label": "risky", "time": "time", "entity_columns": "device", "snapshots": 1}
    dataset = load_table(nodes=write_csv(tmp_path / "accounts.csv", rows), **options)
    schema = dataset.preprocessing["table"]
    assert schema["observation_window"] == 0
    maxima = torch.cat([graph.row_attr[:, -1] for graph in dataset.graphs])
    counts = (maxima * schema["window_deviation"][-1] + schema["window_mean"][-1]).expm1()
    assert counts.tolist() == pytest.approx([2, 2, 4, 4, 6, 6] * 10, abs=1e-4)
    for graph in dataset.graphs:
        assert {dataset.node_types[index] for index in graph.node_type[graph.neighbors]} == {"device"}
