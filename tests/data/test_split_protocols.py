import io
import zipfile

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import gnn_runner
from gnn_runner.data import tu
from gnn_runner.data.demo import load_demo
from gnn_runner.data.moleculenet import load_moleculenet
from gnn_runner.data.pyg_source import load_pyg
from gnn_runner.data.smiles import load_smiles
from gnn_runner.data.sources import call_loader
from gnn_runner.data.splits import split_by_group_size
from gnn_runner.data.splitters import SplitItems, create_splitter
from gnn_runner.data.tables.load import load_table
from gnn_runner.errors import InputError
from tests.commands import read_results
from tests.table_fixtures import ON_NODES, make_payment_tables, read_csv, write_csv, write_payment_tables

SHORT_RUN = "model=gcn", "trainer.max_epochs=1", "executor.workers=1"


def stack_set_indices(datasets):
    return np.stack([dataset.get_set_indices().numpy() for dataset in datasets])


def write_molecules(directory, row_count=20):
    rows = [{"smiles": "C" * (n + 1) + "O", "y": n + 0.5, "day": 100 - n} for n in range(row_count)]
    return rows, write_csv(directory / "molecules.csv", rows)


@pytest.mark.parametrize("first_seed", [0, 3])
def test_consecutive_seeds_test_each_labelled_item_once(first_seed):
    y = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 2], [7, 250, 100, 25]))
    splitter = create_splitter("kfold", SplitItems("multiclass", y, fold_count=5), {})
    splits = [splitter.select_split(first_seed + offset) for offset in range(5)]
    set_indices = np.stack([split.set_indices for split in splits])
    assert [split.split_index for split in splits] == [(first_seed + offset) % 5 for offset in range(5)]
    assert np.array_equal((set_indices == 2).sum(0), y >= 0) and (set_indices[:, y < 0] == -1).all()
    for row in set_indices:
        counts = [np.bincount(y[row == index]).tolist() for index in range(3)]
        assert counts == [[180, 72, 18], [20, 8, 2], [50, 20, 5]]


def test_folds_are_rejected_if_any_lacks_positives():
    y = np.repeat([1.0, 0.0], [4, 95])[:, None]
    with pytest.raises(InputError, match=r"dataset.folds=5 fails in fold 4.*no positives"):
        create_splitter("kfold", SplitItems("binary", y, fold_count=5), {})


def test_per_class_draws_fixed_counts_for_each_seed():
    first, second = (call_loader(load_demo, {"split": "per_class", "split_seed": seed}) for seed in (0, 1))
    (graph,) = first.graphs
    counts = [graph.y[graph[f"{split}_mask"]].bincount().tolist() for split in ("train", "val", "test")]
    assert counts == [[20] * 4, [30] * 4, [325] * 4]
    assert not torch.equal(graph.train_mask, second.graphs[0].train_mask)
    assert first.fingerprint == second.fingerprint == load_demo().fingerprint


def test_folds_of_graphs_with_node_labels_contain_whole_graphs():
    arguments = "tests.data.fake_pyg_datasets.SplitArgument", {"node_labels": True}
    folds = stack_set_indices(load_pyg(*arguments, seed, split="kfold", folds=4) for seed in range(4))
    by_graph = folds.reshape(4, 32, 4)
    assert (by_graph == by_graph[..., :1]).all() and ((folds == 2).sum(0) == 1).all()


def test_table_folds_keep_node_pairs_together(tmp_path):
    nodes, edges = make_payment_tables(20, 150)
    options = {"edge_label": "disputed", "directed": False, "split": "kfold", "folds": 2}
    path = write_payment_tables(tmp_path, nodes, edges)["edges"]
    datasets = [load_table(edges=path, split_seed=seed, **options) for seed in range(2)]
    folds, pairs = stack_set_indices(datasets), [frozenset((e["source"], e["target"])) for e in edges]
    assert ((folds == 2).sum(0) == 1).all()
    assert all(len(set(zip(pairs, row, strict=True))) == len(set(pairs)) for row in folds)


def test_molecule_folds_keep_duplicates_together_and_fit_features_on_training_rows(tmp_path):
    pytest.importorskip("rdkit")
    rows, _ = write_molecules(tmp_path)
    rows += [row | {"smiles": row["smiles"][::-1]} for row in rows[:5]]
    path = write_csv(tmp_path / "molecules.csv", rows)
    datasets = [
        load_smiles(path=path, features="day", split="kfold", folds=3, split_seed=s) for s in range(3)
    ]
    folds = stack_set_indices(datasets)
    assert np.array_equal(folds[:, :5], folds[:, 20:]) and ((folds == 2).sum(0) == 1).all()
    for dataset in datasets:
        (union,) = dataset.graphs
        assert float(union.graph_attr[union.train_mask, 0].mean()) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("row_count", [18, 20, 23])
@pytest.mark.parametrize("split", ["random", "kfold"])
def test_few_regression_molecules_have_validation_rows(tmp_path, split, row_count):
    pytest.importorskip("rdkit")
    dataset = load_smiles(path=write_molecules(tmp_path, row_count)[1], split=split)
    assert set(dataset.get_set_indices().tolist()) == {0, 1, 2}


def test_molecules_are_split_by_time(tmp_path):
    pytest.importorskip("rdkit")
    _, path = write_molecules(tmp_path)
    assert load_smiles(path=path, time="day").get_set_indices().tolist() == [2, 2, 1, 1, *[0] * 16]
    dataset = load_smiles(path=path, time="day", val_from="96", test_from="100")
    assert dataset.get_set_indices().tolist() == [2, 1, 1, 1, 1, *[0] * 15]
    with pytest.raises(InputError, match="splits by time"):
        load_smiles(path=path, time="day", split="kfold")


def test_group_size_split_holds_out_first_of_rarest_groups():
    assert split_by_group_size("abcccccdde", (0.8, 0.1)).tolist() == [2, 1, *[0] * 8]


@pytest.mark.slow
def test_deterministic_scaffold_split_has_moleculenet_sizes(real_data):
    real_data("moleculenet/bace.csv")
    dataset = load_moleculenet("bace", split="deterministic_scaffold")
    assert dataset.get_set_indices().bincount().tolist() == [1210, 151, 152]


@pytest.mark.parametrize("dataset", [("dataset=demo",), ON_NODES], ids=["demo", "table"])
def test_runs_cover_folds_and_predict_restores_fold(gnn_run, tmp_path, dataset):
    write_payment_tables(tmp_path, *make_payment_tables())
    overrides = *dataset, "dataset.split=kfold", "dataset.folds=2"
    assert "There are 2 folds, and this is fold 1" in gnn_run("inspect", *overrides, "seed=3").out
    assert gnn_run(*overrides, *SHORT_RUN, "runs=2").status == 0
    results = read_results(tmp_path)
    assert [(result["split_index"], result["split_count"]) for result in results] == [(0, 2), (1, 2)]
    is_test = []
    for seed in range(2):
        (directory,) = tmp_path.glob(f"outputs/*/*/*/seed-{seed}")
        gnn_run("predict", f"run={directory}", f"to={seed}.csv")
        is_test.append([row["split"] == "test" for row in read_csv(tmp_path / f"{seed}.csv")])
    assert (np.sum(is_test, 0) == 1).all()


@pytest.mark.parametrize(
    ("column_count", "overrides", "expected"),
    [(2, [], [0, 1, 0]), (1, [], [0, 0, 0]), (1, ["dataset.split=kfold", "dataset.folds=3"], [0, 1, 2])],
)
def test_seed_selects_split_of_in_memory_data(tmp_path, column_count, overrides, expected):
    nodes = torch.arange(30)
    set_indices = (nodes[:, None] // 3 + torch.arange(column_count)) % 3
    masks = {f"{split}_mask": set_indices == index for index, split in enumerate(["train", "val", "test"])}
    data = Data(x=torch.randn(30, 2), edge_index=torch.stack([nodes, nodes.roll(1)]), y=nodes % 3, **masks)
    gnn_runner.run_experiment([*SHORT_RUN, *overrides, "runs=3", f"out={tmp_path}/outputs"], dataset=data)
    results = read_results(tmp_path)
    assert [result["split_index"] for result in results] == expected
    assert len({result["digests"]["split"] for result in results}) == len(set(expected))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["dataset.folds=5"], "dataset.folds has no effect"),
        (["dataset.split_seed=1"], "dataset.split_seed has no effect"),
        (["dataset.split=scaffold"], "needs molecules"),
        ([*ON_NODES, "dataset.folds=5"], "dataset.folds has no effect"),
        ([*ON_NODES, "dataset.split=kfold", "dataset.time=time"], "dataset.time splits by time"),
        ([*ON_NODES, "dataset.split=kfold", "dataset.shares=[0.5,0.25,0.25]"], "shares has no effect"),
        ([*ON_NODES, "dataset.split=per_class"], "more than 50 labelled items in each class"),
        ([*ON_NODES[:3], "dataset.label=age", "dataset.split=per_class"], "binary or multiclass"),
    ],
)
def test_inapplicable_split_option_is_error(gnn_run, tmp_path, overrides, message):
    write_payment_tables(tmp_path, *make_payment_tables())
    command = gnn_run(*overrides)
    assert command.status == 2 and message in command.err


def test_tu_archive_is_parsed_and_verified(tmp_path, monkeypatch):
    graph_count = 12
    parts = {
        "A": [f"{node + 1}, {(node ^ 1) + 1}" for node in range(2 * graph_count)],
        "graph_indicator": np.arange(1, graph_count + 1).repeat(2),
        "graph_labels": [1, -1] * (graph_count // 2),
        "node_labels": [3, 1] * graph_count,
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for part, lines in parts.items():
            archive.writestr(f"NCI1/NCI1_{part}.txt", "\n".join(map(str, lines)))
    (tmp_path / "tu").mkdir()
    (tmp_path / "tu/NCI1.zip").write_bytes(content.getvalue())
    monkeypatch.setenv("GNN_RUN_DATA", str(tmp_path))
    monkeypatch.setenv("GNN_RUN_CACHE", str(tmp_path / "cache"))
    with pytest.raises(InputError, match=r"is corrupt: it has \(12, 24, 24\)"):
        tu.load_tu("nci1")
    monkeypatch.setitem(tu.SOURCES, "nci1", tu.SOURCES["nci1"]._replace(counts=(12, 24, 24)))
    dataset = tu.load_tu("nci1", folds=3)
    (union,) = dataset.graphs
    assert dataset.classes == ("-1", "1") and union.y[:2].tolist() == [1, 0]
    assert union.x[:2].tolist() == [[0, 1], [1, 0]] and union.batch[:4].tolist() == [0, 0, 1, 1]
    assert union.edge_index[:, :2].tolist() == [[0, 1], [1, 0]]
    assert (dataset.split_count, dataset.is_cross_validation) == (3, True)
