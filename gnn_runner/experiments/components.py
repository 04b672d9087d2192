"""Builds a dataset and an estimator from the `dataset` and `model` sections of a config."""

import inspect
import json
import sys
import traceback
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra.utils import get_object
from torch import nn

from gnn_runner.config.schema import (
    ComponentConfig,
    DatasetConfig,
    ExperimentConfig,
    ModelConfig,
    translate_validation_errors,
)
from gnn_runner.data.dataset import Dataset
from gnn_runner.data.links import pop_link_options
from gnn_runner.data.sources import COMMON_OPTIONS, call_loader
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.experiments.user_code import collect_user_sources
from gnn_runner.nn import BUILT_IN_NETWORKS, get_head_class
from gnn_runner.nn.models.pyg import PyGNetwork, build_with_custom_conv
from gnn_runner.tasks import get_task_class
from gnn_runner.training.estimator import (
    Estimator,
    HeuristicEstimator,
    NeuralEstimator,
    TreeEstimator,
    get_estimator_class,
)
from gnn_runner.training.saved_model import ModelSpec
from gnn_runner.training.tree_features import validate_feature_options

EstimatorFactory = Callable[[ExperimentConfig, Dataset], Estimator]


def load_dataset(config: DatasetConfig, seed: int) -> Dataset:
    """Load the dataset of the run with this `seed`, or return it from the cache."""
    return _load_dataset(config.resolve_split_seed(seed).model_dump_json())


# A plan lists the runs of one dataset consecutively, so one entry is enough.
@lru_cache(maxsize=1)
def _load_dataset(config_json: str) -> Dataset:
    config = ComponentConfig.model_validate(json.loads(config_json))
    loader = _import_target("dataset", config)
    with translate_validation_errors("dataset"):
        pop_link_options(loader, loader_arguments := config.arguments)
        option_names = [name for name in loader_arguments if name not in COMMON_OPTIONS]
        _validate_argument_names("dataset", loader, option_names, supplied_names=())
        return call_loader(loader, config.arguments)


def clear_dataset_cache() -> None:
    """Discard the cached dataset, whose files may have changed since it was loaded."""
    _load_dataset.cache_clear()


def apply_graph_transforms(config: ModelConfig, dataset: Dataset) -> Dataset:
    """Return `dataset` as the model receives it, with reversed edges if `model.symmetrize` is set."""
    return dataset.symmetrized if config.symmetrize else dataset


def specify_model(experiment: ExperimentConfig, dataset: Dataset) -> ModelSpec:
    """Derive the encoder's and the head's arguments from the config and the dataset."""
    config, class_count = experiment.model, len(dataset.classes)
    head_class = get_head_class(dataset.level)
    readout_options = experiment.readout.model_dump() if experiment.readout else None
    head_class.validate_options(readout_options)
    # Read before they are imported, so that the workers detect an edit in between.
    sources = collect_user_sources(config.model_dump())
    factory = _import_target("model", config)
    optional_arguments = {
        "edge_dim": dataset.num_edge_features,
        "directed": dataset.directed and not config.symmetrize,
        "pooled": head_class.has_readout,
        "edge_categories": dataset.edge_categories,
        **({"relations": list(dataset.relations)} if dataset.relations else {}),
        **({"num_relations": len(dataset.relations)} if dataset.relations else {}),
        **({"node_types": list(dataset.node_types)} if dataset.node_types else {}),
    }
    parameters = _get_parameters("model", factory)
    supplied_arguments = {
        "in_channels": dataset.num_features,
        "out_channels": head_class.get_encoder_width(readout_options, class_count),
        **{name: value for name, value in optional_arguments.items() if name in parameters},
    }
    _validate_argument_names("model", factory, config.arguments, supplied_arguments)
    network = _resolve_network(config, factory)
    spec = ModelSpec(network, supplied_arguments | config.arguments, config.symmetrize, sources=sources)
    output_transform = get_task_class(dataset.task).compute_output_transform(
        dataset.get_training_labels(), dataset.level
    )
    return replace(
        spec, **head_class.build_fields(readout_options, class_count, output_transform, dataset.graphs[0])
    )


def _resolve_network(config: ModelConfig, factory: Callable[..., Any]) -> str:
    """Return `ModelSpec.network`, which is a built-in key only if building the model imports no user code."""
    conv = config.arguments.get("conv")
    if factory is not PyGNetwork or not isinstance(conv, str) or "." not in conv:
        return next((name for name, cls in BUILT_IN_NETWORKS.items() if cls is factory), config.target)
    conv_class = _import_object("model.conv", conv, config)
    if not (isinstance(conv_class, type) and issubclass(conv_class, nn.Module)):
        raise InputError(f"model.conv={conv} is not a subclass of torch.nn.Module.")
    return f"{build_with_custom_conv.__module__}.{build_with_custom_conv.__name__}"


def _create_neural_estimator(experiment: ExperimentConfig, dataset: Dataset) -> Estimator:
    return NeuralEstimator(specify_model(experiment, dataset))


def _create_tree_estimator(experiment: ExperimentConfig, dataset: Dataset) -> Estimator:
    TreeEstimator.validate_dataset(experiment.model.name, dataset)
    ensemble = _instantiate_baseline(experiment.model)
    validate_feature_options(ensemble.feature_options, dataset)
    return TreeEstimator(ensemble, experiment.model.symmetrize)


def _create_heuristic_estimator(experiment: ExperimentConfig, dataset: Dataset) -> Estimator:
    HeuristicEstimator.validate_dataset(experiment.model.name, dataset)
    return HeuristicEstimator(_instantiate_baseline(experiment.model))


def _instantiate_baseline(config: ModelConfig) -> Any:
    factory = _import_target("model", config)
    _validate_argument_names("model", factory, config.arguments, supplied_names=())
    with translate_validation_errors("model"):
        return factory(**config.arguments)


ESTIMATOR_FACTORIES: dict[type[Estimator], EstimatorFactory] = {
    NeuralEstimator: _create_neural_estimator,
    TreeEstimator: _create_tree_estimator,
    HeuristicEstimator: _create_heuristic_estimator,
}


def get_estimator_factory(config: ModelConfig) -> EstimatorFactory:
    """Return the function that validates the model's options and creates its unfitted estimator."""
    return ESTIMATOR_FACTORIES[get_estimator_class(config.target)]


def build_validated_model(config: ModelConfig, spec: ModelSpec) -> nn.Module:
    """Build the model of `spec`, or raise an `InputError` that names the invalid option or source line."""
    try:
        with translate_validation_errors("model"):
            model = spec.build()
    except InputError as error:
        if location := _format_location(error, spec.sources):
            raise InputError(f"{error}{location}") from error
        raise
    except Exception as error:
        raise InputError(
            f"model={config.name} cannot be built: {_format_error(error, spec.sources)}"
        ) from error
    if not isinstance(model, nn.Module) or not any(p.requires_grad for p in model.parameters()):
        raise InputError(f"model={config.name} must return a torch module with trainable parameters.")
    return model


def _import_target(section: str, config: ComponentConfig) -> Callable[..., Any]:
    target = _import_object(f"{section}._target_", config.target, config)
    if not callable(target):
        raise InputError(f"{section}._target_={config.target} is not a class or a function.")
    return target


def _import_object(key: str, path: str, config: ComponentConfig) -> Any:
    try:
        return get_object(path)
    except InputError:
        raise
    except (ImportError, ValueError) as error:
        reason = _format_error(error.__cause__ or error, collect_user_sources(config.model_dump()))
        # Hydra imports a missing attribute as a submodule, and reports that failure.
        module_name, _, name = path.rpartition(".")
        if (module := sys.modules.get(module_name)) and not hasattr(module, "__path__"):
            names = (key for key, value in vars(module).items() if callable(value))
            reason = f"{module_name} has no attribute {name}. {suggest_names(name, names)}"
        raise InputError(
            f"{key}={path} cannot be imported: {reason}\n"
            "Custom modules are searched for in the --config-dir directory and in the working directory."
        ) from error


def _get_parameters(section: str, target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(target).parameters)
    except ValueError as error:
        raise InputError(f"The signature of {section}._target_ is invalid: {error}") from None


def _validate_argument_names(
    section: str, target: Callable[..., Any], option_names: Collection[str], supplied_names: Collection[str]
) -> None:
    """Check that `target` takes the config's `option_names` and the `supplied_names` from the dataset."""
    parameters = _get_parameters(section, target)
    accepts_any_name = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in supplied_names:
        if name in option_names:
            raise InputError(f"{section}.{name} comes from the dataset and cannot be set.")
        if name not in parameters and not accepts_any_name:
            raise InputError(f"The {section} class or factory must take the argument {name}.")
    for name in option_names:
        if name not in parameters and not accepts_any_name:
            valid_keys = (f"{section}.{key}" for key in parameters if key not in supplied_names)
            raise InputError(
                f"There is no option {section}.{name}. {suggest_names(f'{section}.{name}', valid_keys)}"
            )


def _format_error(error: BaseException, source_paths: Collection[str]) -> str:
    """Format `error` on one line, with the innermost traceback location in `source_paths`."""
    return f"{type(error).__name__}: {error}{_format_location(error, source_paths)}"


def _format_location(error: BaseException, source_paths: Collection[str]) -> str:
    file_names = {Path(path).name for path in source_paths}
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).name in file_names
    ]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
