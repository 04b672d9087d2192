"""Lets a config name a dataset or a model that exists only in this process.

Each object is registered under a digest of its content, and the config holds that digest.
"""

import re
from collections.abc import Callable, Collection
from typing import Any

from torch import nn

from gnn_runner.config.schema import DatasetConfig, ExperimentConfig, ModelConfig
from gnn_runner.data import pyg_source
from gnn_runner.data.dataset import Dataset
from gnn_runner.data.links import LINK_TASK, LinkOptions
from gnn_runner.data.splits import SplitSeed
from gnn_runner.distributed.environment import is_distributed
from gnn_runner.errors import InputError
from gnn_runner.experiments.object_fingerprint import compute_object_fingerprint
from gnn_runner.validation import validate_arguments

DATASET_TARGET = f"{__name__}.load_dataset"
MODEL_PREFIX = "model_"
DATASET_OPTIONS = ("split", "folds", "split_seed", "task", "shuffle_edge_features", "label_features")
DIGEST_LENGTH = 24
# Older datasets are released, so that a long notebook session does not keep all of them in memory.
MAX_DATASET_COUNT = 4

_datasets: dict[str, Any] = {}
_model_factories: dict[str, Callable[..., nn.Module]] = {}


def apply_in_memory_components(
    config: ExperimentConfig,
    dataset: Any = None,
    model: Callable[..., nn.Module] | None = None,
    override_keys: Collection[str] = (),
) -> ExperimentConfig:
    """Return `config` with its `dataset` and `model` sections replaced by the given objects.

    Args:
        config: Keeps `model.symmetrize` and the dataset options in `DATASET_OPTIONS` and `LinkOptions`.
        dataset: A PyG `Data` or dataset.
        model: A class or factory that takes `in_channels` and `out_channels`.
        override_keys: The dotted keys that the user set. Those under `model` become arguments of `model`.
    """
    if dataset is None and model is None:
        return config
    if config.executor.kind != "local" or is_distributed():
        backend = "torchrun" if is_distributed() else f"executor={config.executor.kind}"
        raise InputError(
            f"{backend} cannot use a dataset or model held in memory, because it trains in other processes. "
            "Define the object in a file and name it in a config, or use executor=local."
        )
    sections: dict[str, Any] = {}
    if dataset is not None:
        sections["dataset"] = _register_dataset(dataset, config, override_keys)
    if model is not None:
        sections["model"] = _register_model(model, config.model, override_keys)
    return config.model_copy(update=sections)


def has_in_memory_components(config: ExperimentConfig) -> bool:
    """Return whether the runs of `config` must execute in this process."""
    return config.dataset.target == DATASET_TARGET or is_in_memory_model(config.model)


def is_in_memory_model(config: ModelConfig) -> bool:
    """Return whether `config` names a registered class or factory."""
    return config.target.startswith(f"{__name__}.{MODEL_PREFIX}")


@validate_arguments
def load_dataset(
    digest: str,
    split_seed: SplitSeed = 0,
    task: pyg_source.TaskOption = "auto",
    split: str | None = None,
    folds: int | None = None,
) -> Dataset:
    """Convert the registered dataset with this `digest`. Run directories store this as a `_target_`."""
    if digest not in _datasets:
        raise InputError(_format_missing_object("dataset"))
    return pyg_source.convert_pyg_data(_datasets[digest], split_seed, task, split, folds)


def __getattr__(name: str) -> Callable[..., nn.Module]:
    """Resolve the `_target_` of a registered model."""
    if not name.startswith(MODEL_PREFIX):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in _model_factories:
        raise InputError(_format_missing_object("model"))
    return _model_factories[name]


def _register_dataset(
    dataset: Any, config: ExperimentConfig, override_keys: Collection[str]
) -> DatasetConfig:
    predicts_links = config.dataset.arguments.get("task") == LINK_TASK
    option_names = {*DATASET_OPTIONS, *(LinkOptions.model_fields if predicts_links else ())}
    for key in override_keys:
        section, _, option = key.partition(".")
        if section == "dataset" and option and option not in option_names:
            raise InputError(f"{key} does not apply to a dataset held in memory.")
    options: dict[str, Any] = {"split_seed": "auto", "task": "auto"}
    options |= {key: value for key, value in config.dataset.arguments.items() if key in option_names}
    # The fingerprint covers all of a dataset's splits.
    label_task = "auto" if predicts_links else options["task"]
    digest = pyg_source.convert_pyg_data(dataset, 0, label_task).fingerprint[:DIGEST_LENGTH]
    _datasets.pop(digest, None)
    _datasets[digest] = dataset
    if len(_datasets) > MAX_DATASET_COUNT:
        del _datasets[next(iter(_datasets))]
    name = getattr(dataset, "name", None)
    name = name if isinstance(name, str) and name else type(dataset).__name__
    return DatasetConfig.model_validate(
        {"name": _normalize_name(name), "_target_": DATASET_TARGET, "digest": digest, **options}
    )


def _register_model(
    factory: Callable[..., nn.Module], config: ModelConfig, override_keys: Collection[str]
) -> ModelConfig:
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            "model must be a class or factory that takes in_channels and out_channels, because each seed "
            f"builds a new model. Got an instance of {type(factory).__name__}."
        )
    key = MODEL_PREFIX + compute_object_fingerprint(factory)[:DIGEST_LENGTH]
    _model_factories[key] = factory
    overridden = {key.split(".")[1] for key in override_keys if key.startswith("model.")}
    arguments = {name: value for name, value in config.arguments.items() if name in overridden}
    function = getattr(factory, "func", factory)
    name = _normalize_name(getattr(function, "__name__", type(function).__name__))
    return ModelConfig.model_validate(
        {"name": name, "_target_": f"{__name__}.{key}", "symmetrize": config.symmetrize, **arguments}
    )


def _normalize_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name).strip("_")[:64] or "in_memory"


def _format_missing_object(parameter: str) -> str:
    return (
        f"This run used a {parameter} held in memory, which is not stored in its run directory, and this "
        f"process does not have it. In Python, first pass the same object as run_experiment({parameter}=...) "
        "with the same overrides; finished runs are not recomputed."
    )
