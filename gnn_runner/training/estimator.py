"""The common interface of neural networks, tree ensembles and link heuristics."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, final

import torch
from torch import nn

from gnn_runner.data.dataset import Dataset
from gnn_runner.distributed.context import SINGLE_PROCESS, DistributedContext
from gnn_runner.errors import InputError
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.training import link_heuristics, trees
from gnn_runner.training.checkpoint import EpochMetrics
from gnn_runner.training.devices import get_usable_devices
from gnn_runner.training.evaluation import FitResult
from gnn_runner.training.loop import fit
from gnn_runner.training.randomness import seed_everything
from gnn_runner.training.saved_model import ModelSpec, save_model, write_model_metadata
from gnn_runner.training.settings import TrainerSettings
from gnn_runner.training.tree_model import TreeModel


@dataclass(frozen=True)
class FitOptions:
    """Holds the arguments of `Estimator.fit` that an estimator without epochs ignores.

    Attributes:
        checkpoint: The file to save the training state in, and to resume from if it exists.
        on_epoch: Called with the metrics of every epoch.
        pruning_thresholds: By epoch number, the validation metric that the run must have reached.
        context: The ranks that train together.
    """

    checkpoint: Path | None = None
    on_epoch: Callable[[EpochMetrics], None] = lambda epoch: None
    pruning_thresholds: Mapping[int, float] | None = None
    context: DistributedContext = SINGLE_PROCESS


class Estimator(ABC):
    """Fits and saves the model of one run.

    Attributes:
        supports_distributed: Whether all ranks call `fit`. Otherwise only rank 0 does.
        supports_saving: Whether `save` writes a model that `load_model` can read.
        spec: The specification of the torch module, if the estimator trains one.
    """

    supports_distributed: ClassVar[bool]
    supports_saving: ClassVar[bool]
    spec: ModelSpec | None = None

    @classmethod
    @abstractmethod
    def get_devices(cls, device_name: str) -> list[torch.device]:
        """Return the devices that this estimator can use with `trainer.device=device_name`."""

    @abstractmethod
    def fit(self, dataset: Dataset, config: TrainerSettings, seed: int, options: FitOptions) -> FitResult:
        """Seed the global generators, fit a new model and evaluate it.

        `dataset` is used as given: the caller applies `model.symmetrize`.
        """

    @abstractmethod
    def count_parameters(self) -> int:
        """Count the torch parameters of the fitted model."""

    def save(self, directory: RunDirectory, dataset: Dataset, loader_record: dict[str, Any]) -> None:
        """Save the fitted model, if `supports_saving`. The arguments are those of `save_model`."""
        raise NotImplementedError(f"{type(self).__name__} does not support saving.")


@final
class NeuralEstimator(Estimator):
    """Trains the torch module of `spec` by gradient descent. After `fit`, `model` has the best weights."""

    supports_distributed = supports_saving = True
    spec: ModelSpec
    model: nn.Module

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    @classmethod
    def get_devices(cls, device_name: str) -> list[torch.device]:
        return get_usable_devices(device_name)

    def fit(self, dataset: Dataset, config: TrainerSettings, seed: int, options: FitOptions) -> FitResult:
        seed_everything(seed)
        self.model = self.spec.build()
        return fit(
            self.model,
            dataset,
            config,
            checkpoint=options.checkpoint,
            on_epoch=options.on_epoch,
            pruning_thresholds=options.pruning_thresholds,
            context=options.context,
        )

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    def save(self, directory: RunDirectory, dataset: Dataset, loader_record: dict[str, Any]) -> None:
        save_model(directory, self.spec, self.model, dataset, loader_record)


class BaselineEstimator(Estimator):
    """Runs on the CPU, and reads only `metric`, `threads` and `score_test`."""

    supports_distributed = False

    @classmethod
    def get_devices(cls, device_name: str) -> list[torch.device]:
        return [torch.device("cpu")]

    @classmethod
    @abstractmethod
    def validate_dataset(cls, model_name: str, dataset: Dataset) -> None:
        """Raise `InputError` unless `model=model_name` applies to `dataset`."""

    def count_parameters(self) -> int:
        return 0


@final
class TreeEstimator(BaselineEstimator):
    """Fits a tree ensemble. `symmetrize` is saved, so that prediction transforms its inputs alike."""

    supports_saving = True
    model: TreeModel

    def __init__(self, ensemble: trees.TreeEnsemble, symmetrize: bool) -> None:
        self._ensemble, self._symmetrize = ensemble, symmetrize

    @classmethod
    def validate_dataset(cls, model_name: str, dataset: Dataset) -> None:
        if dataset.level == "link":
            raise InputError(
                f"model={model_name} does not support dataset.task=link_prediction. Its baselines are "
                "model=common_neighbors, model=adamic_adar and model=mlp."
            )

    def fit(self, dataset: Dataset, config: TrainerSettings, seed: int, options: FitOptions) -> FitResult:
        seed_everything(seed)
        threads = torch.get_num_threads() if config.threads == "auto" else config.threads
        self.model, result = trees.fit_trees(
            self._ensemble, dataset, threads=threads, score_test=config.score_test, metric=config.metric
        )
        return result

    def save(self, directory: RunDirectory, dataset: Dataset, loader_record: dict[str, Any]) -> None:
        model_fields = {"trees": self.model.save(directory), "symmetrize": self._symmetrize}
        write_model_metadata(directory, model_fields, dataset, loader_record)


@final
class HeuristicEstimator(BaselineEstimator):
    """Evaluates a link heuristic, which has nothing to fit."""

    supports_saving = False

    def __init__(self, heuristic: link_heuristics.LinkHeuristic) -> None:
        self._heuristic = heuristic

    @classmethod
    def validate_dataset(cls, model_name: str, dataset: Dataset) -> None:
        if dataset.level != "link":
            raise InputError(
                f"model={model_name} scores node pairs, and requires dataset.task=link_prediction."
            )

    def fit(self, dataset: Dataset, config: TrainerSettings, seed: int, options: FitOptions) -> FitResult:
        return link_heuristics.evaluate_heuristic(self._heuristic, dataset, config)


def get_estimator_class(target: str) -> type[Estimator]:
    """Return the estimator class for `model._target_`, without importing `target`."""
    classes: dict[str, type[Estimator]] = {
        trees.__name__: TreeEstimator,
        link_heuristics.__name__: HeuristicEstimator,
    }
    return classes.get(target.rpartition(".")[0], NeuralEstimator)
