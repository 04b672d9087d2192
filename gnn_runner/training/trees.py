"""Tree ensembles: scikit-learn's random forest and LightGBM's gradient boosting."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, final

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from gnn_runner.data.dataset import Dataset, Split
from gnn_runner.errors import InputError
from gnn_runner.runs.metrics import get_metric_direction
from gnn_runner.tasks import Task
from gnn_runner.training.devices import use_deterministic_mode
from gnn_runner.training.evaluation import FitResult, create_task, evaluate_held_out
from gnn_runner.training.settings import Count, TrainerSettings
from gnn_runner.training.tree_arrays import TreeArrays, TreeArraysBuilder
from gnn_runner.training.tree_features import Aggregate, FeatureOptions, FeatureSpec, build_examples
from gnn_runner.training.tree_model import TreeModel
from gnn_runner.validation import validate_arguments

# A scikit-learn tree with many outputs can take 100 MB, so a forest is fitted and converted in batches.
TREE_BATCH_SIZE = 16

Fraction = Annotated[float, Field(gt=0, le=1)]
HopCount = Annotated[int, Field(ge=0, le=2)] | Literal["auto"]
Aggregates = Annotated[list[Aggregate], Field(min_length=1)] | Literal[Aggregate, "all"]


class Examples(NamedTuple):
    """Holds features `[row_count, feature_count]` and targets `[row_count, target_count]`."""

    x: Tensor
    y: Tensor


class TreeEnsemble(ABC):
    """Defines the interface of a tree ensemble.

    Args:
        hops: The distance up to which neighbors are aggregated. "auto" is 2 with node types, and otherwise 1.
        aggregates: The functions of the neighbors' features, or "all". "difference" is a node's own features
            minus their mean.
        relation: What distinguishes edges besides their direction: "edge_type", a categorical edge feature,
            or "direction" for nothing else. "auto" is "edge_type" if the dataset has relations.

    Attributes:
        is_averaged: See `TreeModel`.
    """

    is_averaged: ClassVar[bool]

    def __init__(self, hops: HopCount, aggregates: Aggregates, relation: str) -> None:
        if aggregates == "all":
            self.feature_options = FeatureOptions(hops, "all", relation)
        else:
            names = [aggregates] if isinstance(aggregates, str) else aggregates
            self.feature_options = FeatureOptions(hops, tuple(dict.fromkeys(names)), relation)

    @abstractmethod
    def fit(
        self, train: Examples, val: Examples, columns: list[int], task: Task, threads: int
    ) -> list[TreeArrays]:
        """Fit the targets, which are the output `columns`. `train` has no missing target."""


@final
class Forest(TreeEnsemble):
    """Fits a random forest. Squared error on 0/1 targets equals Gini impurity, so it serves every task.

    Args:
        trees: The number of trees.
        min_leaf: The minimum number of samples per leaf.
        features: The fraction of features considered at a split. "auto" is Breiman's default: a third in
            regression, and otherwise the square root of the feature count.
    """

    is_averaged = True

    @validate_arguments
    def __init__(
        self,
        *,
        trees: Count = 500,
        min_leaf: Count = 1,
        features: Fraction | Literal["auto"] = "auto",
        hops: HopCount = "auto",
        aggregates: Aggregates = "mean",
        relation: str = "auto",
    ) -> None:
        super().__init__(hops, aggregates, relation)
        self._tree_count, self._min_leaf, self._features = trees, min_leaf, features

    def fit(
        self, train: Examples, val: Examples, columns: list[int], task: Task, threads: int
    ) -> list[TreeArrays]:
        from sklearn.ensemble import RandomForestRegressor

        default_features, builder = "sqrt" if task.is_classification else 1 / 3, TreeArraysBuilder(columns)
        # A split reads one feature at a time.
        column_major_x = train.x.T.contiguous().T.numpy()
        for start_index in range(0, self._tree_count, TREE_BATCH_SIZE):
            forest = RandomForestRegressor(
                min(TREE_BATCH_SIZE, self._tree_count - start_index),
                min_samples_leaf=self._min_leaf,
                max_features=default_features if self._features == "auto" else float(self._features),
                n_jobs=threads,
            ).fit(column_major_x, train.y.squeeze(1).numpy())
            for tree in (estimator.tree_ for estimator in forest.estimators_):
                is_split = tree.children_left >= 0
                references = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
                children = references[np.stack([tree.children_left, tree.children_right], 1)[is_split]]
                builder.add_tree(
                    tree.feature[is_split], tree.threshold[is_split], children, tree.value[~is_split, :, 0]
                )
        return [builder.build()]


@final
class BoostedTrees(TreeEnsemble):
    """Fits histogram gradient boosting, with early stopping on the validation loss.

    It keeps the round with the best validation loss, or with the best `trainer.metric` if that is set.

    Args:
        trees: The maximum number of boosting rounds.
        rate: The learning rate.
        leaves: The maximum number of leaves per tree.
        min_leaf: The minimum number of samples per leaf.
        features: The fraction of features that each tree can use.
        bins: The maximum number of histogram bins per feature.
        early_stopping_rounds: The number of rounds without a better validation loss after which boosting
            stops. With None, all `trees` rounds are fitted and kept.
    """

    is_averaged = False

    @validate_arguments
    def __init__(
        self,
        *,
        trees: Count = 1000,
        rate: Fraction = 0.05,
        leaves: Annotated[int, Field(ge=2)] = 31,
        min_leaf: Count = 20,
        features: Fraction = 0.5,
        bins: Annotated[int, Field(ge=2, le=65_535)] = 255,
        early_stopping_rounds: Count | None = 20,
        hops: HopCount = "auto",
        aggregates: Aggregates = "mean",
        relation: str = "auto",
    ) -> None:
        super().__init__(hops, aggregates, relation)
        self._round_count, self._early_stopping_rounds = trees, early_stopping_rounds
        self._parameters: dict[str, Any] = {
            "learning_rate": rate,
            "num_leaves": leaves,
            "min_data_in_leaf": min_leaf,
            "feature_fraction": features,
            "max_bin": bins,
            # Without a penalty, the leaf values of a rare class diverge.
            "lambda_l2": 1.0,
            "use_missing": False,
            # With these two, the trees do not depend on the thread count.
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }

    def fit(
        self, train: Examples, val: Examples, columns: list[int], task: Task, threads: int
    ) -> list[TreeArrays]:
        parameters = self._parameters | {"num_threads": threads, "seed": np.random.randint(2**31 - 1)}
        if task.uses_softmax:
            parameters |= {"objective": "multiclass", "num_class": len(columns)}
            targets = [(train.y.argmax(1), val.y.argmax(1), columns)]
        else:
            parameters |= {"objective": "binary" if task.is_classification else "regression"}
            targets = [(train.y[:, i], val.y[:, i], [column]) for i, column in enumerate(columns)]
        # The features are binned once for all targets.
        train_set, groups = _import_lightgbm().Dataset(train.x.numpy(), params=parameters), []
        for y, val_y, output_columns in targets:
            train_set.set_label(y.float().contiguous().numpy())
            label_mask = ~val_y.isnan()
            model_text = self._boost(
                parameters, train_set, Examples(val.x[label_mask], val_y[label_mask]), task
            )
            builders = [TreeArraysBuilder([column]) for column in output_columns]
            for tree_index, tree in enumerate(_parse_lightgbm_trees(model_text)):
                builders[tree_index % len(builders)].add_tree(*tree)
            groups += [builder.build() for builder in builders]
        return groups

    def _boost(self, parameters: dict[str, Any], train_set: Any, val: Examples, task: Task) -> str:
        """Fit one model, whose targets are one-dimensional. Return the kept rounds in LightGBM's format."""
        booster = _import_lightgbm().Booster(parameters, train_set)
        stopping_rounds = self._early_stopping_rounds if len(val.y) else None
        if stopping_rounds:
            val_set = train_set.create_valid(val.x.numpy(), val.y.float().numpy(), params=parameters)
            booster.add_valid(val_set, "val")
        direction, labels = get_metric_direction(task.metric), val.y if task.uses_softmax else val.y[:, None]

        def compute_metric(predictions: NDArray[np.float64], _: Any) -> tuple[str, float, bool]:
            outputs = task.invert_predictions(torch.from_numpy(predictions).float().reshape(len(labels), -1))
            return task.metric, direction * task.compute_score(outputs, labels), True

        uses_metric = task.options.metric != "auto"
        best_loss, best_loss_round, best_score, best_score_round = np.inf, 0, -np.inf, 0
        for round_number in range(1, self._round_count + 1):
            has_converged = booster.update()
            if stopping_rounds:
                loss, *scores = (
                    item[2] for item in booster.eval_valid(compute_metric if uses_metric else None)
                )
                if loss < best_loss:
                    best_loss, best_loss_round = loss, round_number
                if scores and scores[0] >= best_score:
                    best_score, best_score_round = scores[0], round_number
                if round_number - best_loss_round >= stopping_rounds:
                    break
            # A subset of the features may allow no split although another one does.
            if has_converged and parameters["feature_fraction"] == 1:
                break
        return str(booster.model_to_string(best_score_round or best_loss_round or -1))


def _import_lightgbm() -> ModuleType:
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            "model=boosted_trees cannot load LightGBM, which requires the OpenMP runtime: libomp on macOS, "
            f"or libgomp on Linux. {error}"
        ) from error
    return lightgbm


def _parse_lightgbm_trees(model_text: str) -> Iterator[tuple[Any, ...]]:
    """Yield the arguments of `TreeArraysBuilder.add_tree` for each tree of `Booster.model_to_string`."""
    for tree_text in model_text.partition("\nend of trees")[0].split("\nTree=")[1:]:
        fields = {
            key: text.split() for key, _, text in (line.partition("=") for line in tree_text.splitlines())
        }
        yield (
            np.array(fields["split_feature"], np.int32),
            np.array(fields["threshold"], np.float64),
            np.array([fields["left_child"], fields["right_child"]], np.int64).T.copy(),
            np.array(fields["leaf_value"], np.float64)[:, None],
        )


def fit_trees(
    ensemble: TreeEnsemble,
    dataset: Dataset,
    *,
    threads: int = 1,
    score_test: bool = True,
    metric: str = "auto",
) -> tuple[TreeModel, FitResult]:
    """Fit `ensemble` on the training split, using NumPy's global generator, and evaluate it."""
    start_time, out_channels = time.perf_counter(), len(dataset.classes)
    with use_deterministic_mode(threads):
        spec = FeatureSpec.fit(dataset, ensemble.feature_options)
        (train_x, train_y), (val_x, val_y) = (build_examples(spec, dataset, s) for s in ("train", "val"))
        task = create_task(dataset, TrainerSettings(metric=metric, score_test=score_test))
        train_targets, val_targets = (task.encode_targets(y, out_channels) for y in (train_y, val_y))
        groups = []
        for columns in _group_columns_by_label_mask(train_targets):
            if (label_mask := ~train_targets[:, columns[0]].isnan()).any():
                rows = slice(None) if label_mask.all() else label_mask
                train = Examples(train_x[rows], train_targets[rows][:, columns])
                groups += ensemble.fit(
                    train, Examples(val_x, val_targets[:, columns]), columns, task, threads
                )
        model = TreeModel(spec, train_x.shape[1], groups, ensemble.is_averaged, type(task), out_channels)

        def predict_split(split: Split) -> tuple[Tensor, Tensor]:
            x, y = (val_x, val_y) if split == "val" else build_examples(spec, dataset, split)
            return model.compute_outputs(x), y

        result = evaluate_held_out(dataset, task, predict_split, score_test)
    return model, replace(result, train_seconds=time.perf_counter() - start_time)


def _group_columns_by_label_mask(targets: Tensor) -> list[list[int]]:
    """Group the indices of the columns that are labelled on the same rows, and can share one model."""
    groups: dict[bytes, list[int]] = {}
    for column_index, column in enumerate(targets.T):
        groups.setdefault(column.isnan().numpy().tobytes(), []).append(column_index)
    return list(groups.values())
