import json
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from torch_geometric.data import Data

from gnn_runner.data.dataset import Dataset, create_split_masks
from gnn_runner.data.demo import load_demo
from gnn_runner.errors import InputError
from gnn_runner.storage import compute_file_digest
from gnn_runner.training.saved_model import load_model
from gnn_runner.training.tree_arrays import TreeArraysBuilder
from gnn_runner.training.tree_features import build_examples
from gnn_runner.training.trees import BoostedTrees, Forest, fit_trees
from tests.table_fixtures import (
    ON_EDGES,
    ON_NODES,
    get_column,
    make_payment_tables,
    read_csv,
    write_csv,
    write_payment_tables,
)

X = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
TARGETS = {
    "binary": (X[:, :1] > X[:, 1:2]).float(),
    "multiclass": X.argmax(1),
    "multilabel": (X > 0).float(),
    "regression": X**2,
}
SHORT_RUN = "model.trees=3", "model.min_leaf=3"


def create_dataset(task, y=None):
    y = TARGETS[task] if y is None else y
    masks = create_split_masks(torch.arange(len(y)) % 3)
    graph = Data(x=X, edge_index=torch.zeros(2, 0, dtype=torch.long), y=y, **masks)
    return Dataset((graph,), task, tuple("abc"[: 1 if task == "binary" else 3]))


def test_forest_accuracy_matches_sklearn_classifier():
    np.random.seed(0)
    model, result = fit_trees(Forest(trees=100), dataset := load_demo())
    train, test = (build_examples(model.features, dataset, split) for split in ("train", "test"))
    expected = RandomForestClassifier(100, random_state=0).fit(*train).score(*test)
    assert result.test["accuracy"] == pytest.approx(expected, abs=0.04)


def test_converted_forest_matches_sklearn():
    np.random.seed(0)
    model, _ = fit_trees(Forest(trees=4, features=1.0, hops=0), dataset := create_dataset("regression"))
    np.random.seed(0)
    expected = RandomForestRegressor(4).fit(X[::3], TARGETS["regression"][::3]).predict(X)
    np.testing.assert_allclose(model(dataset.graphs[0]), expected, rtol=1e-6)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_converted_boosted_trees_match_lightgbm(task):
    ensemble = BoostedTrees(trees=4, min_leaf=3, features=1.0, early_stopping_rounds=None, hops=0)
    model, _ = fit_trees(ensemble, dataset := create_dataset(task))
    parameters = {"objective": task, "eta": 0.05, "min_data": 3, "lambda_l2": 1, "num_threads": 1}
    parameters |= {"verbosity": -1, "num_class": 3 if task == "multiclass" else 1}
    expected = [
        lightgbm.train(parameters, lightgbm.Dataset(X[::3].numpy(), y.numpy().copy()), 4).predict(
            X.numpy(), raw_score=True, num_threads=1
        )
        for y in TARGETS[task][::3].reshape(100, -1).T.float()
    ]
    np.testing.assert_allclose(model(dataset.graphs[0]), np.column_stack(expected), atol=1e-6)


def test_threshold_between_adjacent_floats_separates_them():
    lower = np.nextafter(np.float32(1), 2)
    upper, builder = np.nextafter(lower, 2), TreeArraysBuilder([0])
    builder.add_tree([0], np.array([(float(lower) + float(upper)) / 2]), np.array([[-1, -2]]), [[5], [7]])
    assert builder.build().compute_sums(torch.tensor([[lower], [upper]])).tolist() == [[5], [7]]


def test_equal_leaf_values_are_stored_once():
    (group,) = fit_trees(Forest(trees=5), create_dataset("multilabel"))[0].groups
    assert len(group.values) == 8 < len(group.features)


@pytest.mark.parametrize("ensemble", [Forest(trees=20), BoostedTrees(trees=20, rate=0.5, min_leaf=3)])
def test_missing_labels_are_excluded_per_column(ensemble):
    np.random.seed(0)
    y = TARGETS["multilabel"].masked_fill(torch.from_numpy(np.random.rand(300, 3) < 0.4), torch.nan)
    assert fit_trees(ensemble, create_dataset("multilabel", y))[1].test["micro_f1"] > 0.9


def test_boosting_keeps_the_round_with_the_best_loss_or_metric():
    dataset = create_dataset("binary", (X[:, :1] + X.flip(0)[:, 1:2] > 0).float())

    def compute_scores(metric="auto", **options):
        ensemble = BoostedTrees(rate=0.5, min_leaf=3, features=1.0, hops=0, **options)
        return fit_trees(ensemble, dataset, metric=metric, score_test=False)[1].val

    rounds = [compute_scores(trees=count, early_stopping_rounds=None) for count in range(1, 9)]
    assert compute_scores(trees=8)["loss"] == min(scores["loss"] for scores in rounds) < rounds[-1]["loss"]
    best_score = max(scores["pr_auc"] for scores in rounds)
    assert compute_scores("pr_auc", trees=8)["pr_auc"] == best_score > compute_scores(trees=8)["pr_auc"]


def test_boosting_accepts_a_class_without_training_rows():
    dataset = replace(create_dataset("multiclass"), classes=tuple("abcd"))
    model, result = fit_trees(BoostedTrees(trees=10, min_leaf=3, features=1.0), dataset)
    assert result.test["accuracy"] > 0.7 and model(dataset.graphs[0]).softmax(1)[:, 3].max() < 1e-6


@pytest.mark.parametrize("model", ["forest", "boosted_trees"])
def test_trees_are_reproducible_across_thread_counts(gnn_run, tmp_path, model):
    gnn_run(f"model={model}", "model.trees=3", "trainer.threads=1", "out=one")
    gnn_run(f"model={model}", "model.trees=3", "trainer.threads=2", "out=two")
    first, second = (dict(np.load(path)) for path in tmp_path.rglob("trees.npz"))
    np.testing.assert_equal(first, second)


def test_forest_config_omits_optimizer_options(gnn_run):
    configs = gnn_run("-m", "model=forest,mlp", "trainer.lr=0.1,0.2", "--cfg", "job").out.split("---")
    assert ["lr:" in config for config in configs] == [False, False, True, True]


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param(
            (
                "model=forest",
                *ON_NODES,
                "dataset.directed=false",
                "dataset.split_seed=0",
                "model.relation=kind",
            ),
            marks=pytest.mark.slow,
        ),
        ("model=boosted_trees", *ON_EDGES, "dataset.time=time", "model.hops=2"),
    ],
    ids=["nodes", "edges"],
)
def test_prediction_on_a_copy_of_the_tables_averages_the_validation_scores(gnn_run, tmp_path, overrides):
    nodes, edges = make_payment_tables()
    write_payment_tables(tmp_path, nodes, edges)
    write_csv(tmp_path / "copy.csv", edges)
    for seed in (0, 1):
        assert gnn_run(*overrides, *SHORT_RUN, f"seed={seed}").status == 0
    assert gnn_run("predict", "run=outputs", "dataset.edges=copy.csv", "to=scores.csv").status == 0
    rows = [row for row in read_csv(tmp_path / "scores.csv") if row["split"] == "val"]
    scores = get_column(rows, [name for name in rows[0] if name.startswith("probability")][-1])
    expected = np.mean([np.load(path)["probabilities"] for path in tmp_path.rglob("validation.npz")], 0)
    assert expected.std() > 0
    np.testing.assert_allclose(np.sort(scores), np.sort(expected.ravel()), atol=1e-5)


def test_saved_trees_are_validated_and_removed(gnn_run, tmp_path):
    gnn_run("model=forest", *SHORT_RUN)
    (path,) = tmp_path.rglob("trees.npz")
    metadata_path, arrays = path.with_name("model.json"), dict(np.load(path))
    metadata = json.loads(metadata_path.read_text())
    assert load_model(path.parent)(load_demo().graphs[0], torch.arange(5)).shape[0] == 5
    assert "is a tree ensemble" in gnn_run("predict", "run=outputs", "embeddings=hidden.csv").err

    invalid_arrays = [
        ("features", arrays["features_0"] + metadata["trees"]["feature_count"], "out of bounds"),
        ("roots", arrays["roots_0"] + len(arrays["features_0"]), "out of bounds"),
        ("columns", arrays["columns_0"] + 1, "out of bounds"),
        ("children", np.ones_like(arrays["children_0"]), "out of bounds"),
        ("children", np.zeros_like(arrays["children_0"]), "cycle"),
        ("values", arrays["values_0"][:1], "out of bounds"),
        ("thresholds", arrays["thresholds_0"][1:], "invalid dtype or shape"),
    ]
    for name, array, message in invalid_arrays:
        np.savez(path, **arrays | {f"{name}_0": array})
        with pytest.raises(InputError, match="checksum"):
            load_model(path.parent)
        metadata["trees"]["sha256"] = compute_file_digest(path)
        metadata_path.write_text(json.dumps(metadata))
        with pytest.raises(InputError, match=message):
            load_model(path.parent)

    metadata_path.unlink()
    command = gnn_run("predict", "run=outputs")
    assert command.status == 2 and "earlier releases did not save model=forest" in command.err
    assert gnn_run("clean", "model=forest", "status=all", "yes=true").status == 0 and not path.parent.exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.hops=0 model.aggregates=max", "model.aggregates has no effect"),
        ("model.relation=color", "model.relation=color is no categorical feature"),
        ("model.aggregates=[median]", "model.aggregates"),
        ("model.hops=3", "model.hops"),
    ],
)
def test_invalid_feature_option_names_its_key(gnn_run, overrides, message):
    command = gnn_run("model=forest", *overrides.split())
    assert command.status == 2 and message in command.err
