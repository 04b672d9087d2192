"""Validates experiments and expands them into runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gnn_runner.config.limits import format_size_options
from gnn_runner.config.progress import track_progress
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.data.dataset import Dataset
from gnn_runner.data.tables.schema import RELATION_FEATURE
from gnn_runner.distributed.context import DistributedContext
from gnn_runner.distributed.environment import get_rank_and_world_size
from gnn_runner.errors import InputError
from gnn_runner.experiments.components import (
    build_validated_model,
    clear_dataset_cache,
    get_estimator_factory,
    load_dataset,
)
from gnn_runner.experiments.fingerprints import compute_fingerprints
from gnn_runner.experiments.in_memory import is_in_memory_model
from gnn_runner.experiments.model_size import build_within_memory
from gnn_runner.experiments.split_seed import resolve_auto_split_seed
from gnn_runner.experiments.thread_policy import benefits_from_threads
from gnn_runner.experiments.tracking import create_run_logger
from gnn_runner.experiments.user_code import unload_edited_modules
from gnn_runner.loaders.steps import validate_steps
from gnn_runner.nn import Encoder, get_encoder, get_head_class
from gnn_runner.runs.directory import RunDirectory
from gnn_runner.runs.identity import Fingerprints, get_identifying_options
from gnn_runner.runs.names import DisplayNames
from gnn_runner.training.devices import get_usable_devices, validate_device_name, validate_kernels
from gnn_runner.training.evaluation import create_task
from gnn_runner.training.initialization import load_initial_weights, validate_source_data
from gnn_runner.training.memory_estimation import validate_memory
from gnn_runner.training.saved_model import ModelSpec


@dataclass(frozen=True)
class PreparedExperiment:
    """A validated experiment, with the properties that its runs share.

    Attributes:
        required_bytes: The host memory that a run needs in addition to its data and its model.
        estimated_seconds: An estimate of one run's time on one core, for scheduling and progress.
    """

    experiment: ExperimentConfig
    fingerprints: Fingerprints
    metric: str
    synthetic: bool
    notes: tuple[str, ...]
    benefits_from_threads: bool
    has_edge_features: bool
    has_relations: bool
    required_bytes: int
    estimated_seconds: float

    @cached_property
    def display_names(self) -> DisplayNames:
        """The names of the method, the model and the dataset."""
        return self.experiment.display_names

    def create_runs(self) -> list["Run"]:
        """Create one run for each seed."""
        first_seed = self.experiment.seed
        return [Run(self, seed) for seed in range(first_seed, first_seed + self.experiment.runs)]


@dataclass(frozen=True, eq=False)
class Run:
    """One seed of an experiment.

    Attributes:
        pruning_thresholds: By epoch number, the validation metric that a search requires it to reach.
    """

    prepared: PreparedExperiment
    seed: int
    pruning_thresholds: Mapping[int, float] = field(default_factory=dict)

    @cached_property
    def directory(self) -> RunDirectory:
        """The run directory, which need not exist."""
        names = self.prepared.display_names
        group_directory = self.prepared.fingerprints.get_group_directory(
            Path(self.prepared.experiment.out).expanduser(), names.dataset, names.model
        )
        return RunDirectory(group_directory / f"seed-{self.seed}")

    @property
    def config(self) -> dict[str, Any]:
        """The resolved config of this run alone."""
        return self.prepared.experiment.model_dump() | {"seed": self.seed, "runs": 1}

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The options that TensorBoard shows, by dotted key."""
        options = {
            key: value for key, value in get_identifying_options(self.config).items() if "_target_" not in key
        }
        return options | {"seed": self.seed, "dataset.synthetic": self.prepared.synthetic}

    def has_stale_result(self) -> bool:
        """Return whether a run that differs only in its code fingerprint has finished."""
        paths = self.prepared.fingerprints.find_stale_directories(self.directory.path)
        return any(RunDirectory(path).read_finished_result() for path in paths)


def plan_experiments(experiments: Sequence[ExperimentConfig]) -> list[Run]:
    """Validate `experiments`, and return one run for each distinct experiment and seed."""
    return build_plan(prepare_experiments(experiments))


def prepare_experiments(experiments: Sequence[ExperimentConfig]) -> list[PreparedExperiment]:
    """Prepare each experiment, loading each dataset once. The result has the order of `experiments`."""
    clear_dataset_cache()
    unload_edited_modules()
    dataset_keys = [experiment.dataset.model_dump_json() for experiment in experiments]
    order = sorted(range(len(experiments)), key=dataset_keys.__getitem__)
    prepared = {index: prepare_experiment(experiments[index]) for index in track_progress(order, "Planning")}
    loggers = {config.logger.model_dump_json(): config.logger for config in experiments if config.logger}
    for logger_config in loggers.values():
        create_run_logger(logger_config)
    return [prepared[index] for index in range(len(experiments))]


def build_plan(prepared_experiments: Sequence[PreparedExperiment]) -> list[Run]:
    """Return the distinct runs, grouped by dataset, because a worker caches only its last dataset."""
    runs_by_dataset: dict[str, dict[RunDirectory, Run]] = {}
    for prepared in prepared_experiments:
        runs = runs_by_dataset.setdefault(prepared.experiment.dataset.model_dump_json(), {})
        runs.update({run.directory: run for run in prepared.create_runs()})
    return [run for runs in runs_by_dataset.values() for run in runs.values()]


def prepare_experiment(experiment: ExperimentConfig) -> PreparedExperiment:
    """Load the dataset and build the model. Raise `InputError` if a run could not start."""
    trainer = experiment.trainer
    validate_device_name(trainer.device)
    # A cluster's nodes have other devices than the submitting machine.
    device = get_usable_devices(trainer.device)[0] if experiment.executor.kind == "local" else None
    if device:
        validate_kernels(trainer.kernels, device)
    experiment = resolve_auto_split_seed(experiment)
    dataset = load_dataset(experiment.dataset, experiment.seed)
    _validate_dataset(experiment, dataset)
    task = create_task(dataset, trainer)
    spec = get_estimator_factory(experiment.model)(experiment, dataset).spec
    encoder, required_bytes = _validate_model(experiment, spec, dataset, device) if spec else (None, 0)
    notes = [*dataset.notes, *_format_missing_labels(dataset), *(() if encoder is None else encoder.notes)]
    if trainer.warmup_epochs >= trainer.max_epochs:
        notes.append(
            f"trainer.warmup_epochs={trainer.warmup_epochs} is not below trainer.max_epochs="
            f"{trainer.max_epochs}, so training ends during the warm-up."
        )
    if spec and trainer.init_from:
        notes += _validate_initial_weights(experiment, spec, dataset)
    if spec and trainer.metric != "auto" and trainer.keep == "loss":
        notes.append(
            f"trainer.keep=loss, so the validation loss selects the weights, not {task.metric}. "
            "Set trainer.keep=metric to change that."
        )
    return PreparedExperiment(
        experiment=experiment,
        fingerprints=compute_fingerprints(experiment, dataset),
        metric=task.metric,
        synthetic=dataset.synthetic,
        notes=tuple(notes),
        benefits_from_threads=benefits_from_threads(dataset, encoder, trainer),
        has_edge_features=_has_edge_features(dataset),
        has_relations=bool(dataset.relations),
        required_bytes=required_bytes,
        estimated_seconds=_estimate_seconds(experiment, dataset, encoder)
        * (spec.member_count if spec else 1),
    )


def _has_edge_features(dataset: Dataset) -> bool:
    """Return whether there are edge features besides a table's relations, which shuffling preserves."""
    # The first channel of a table is constant.
    names = dataset.edge_names[1:]
    has_only_relations = bool(names) and all(name.startswith(RELATION_FEATURE) for name in names)
    return bool(dataset.num_edge_features) and not has_only_relations


def _validate_dataset(experiment: ExperimentConfig, dataset: Dataset) -> None:
    if dataset.validation_errors:
        raise InputError("\n".join(dataset.validation_errors))
    graphs_per_step = experiment.trainer.graphs_per_step
    graph_count = dataset.get_split_sizes()["train"]["graphs"]
    # A recipe's minibatch size may exceed a small dataset, which then forms one batch.
    is_minibatch = get_head_class(dataset.level).pools_graphs
    if graphs_per_step != "auto" and graphs_per_step > graph_count and not is_minibatch:
        raise InputError(
            f"trainer.graphs_per_step is {graphs_per_step}, but dataset={experiment.dataset.name} has "
            f"{graph_count} to train on."
        )


def _validate_model(
    experiment: ExperimentConfig, spec: ModelSpec, dataset: Dataset, device: torch.device | None
) -> tuple[Encoder, int]:
    """Check that the model can train on `dataset`. Return its encoder and the host memory of one step."""
    size_options = format_size_options(experiment.model_dump())
    build_model = partial(build_validated_model, experiment.model, spec)
    model = build_within_memory(build_model, size_options)
    if is_in_memory_model(experiment.model):
        _validate_new_parameters(experiment.model.name, model, build_model())
    encoder = get_encoder(model)
    _validate_relations(encoder.relation_column, dataset)
    validate_steps(model, dataset, experiment.trainer, DistributedContext(*get_rank_and_world_size()))
    if device is None:
        return encoder, 0
    step_bytes = validate_memory(model, dataset, spec.symmetrize, experiment.trainer, device, size_options)
    return encoder, step_bytes if device.type == "cpu" else 0


def _validate_initial_weights(experiment: ExperimentConfig, spec: ModelSpec, dataset: Dataset) -> list[str]:
    """Check that `trainer.init_from` fits the model and the runs' splits, and return its notes."""
    notes = load_initial_weights(spec.build(), dataset, experiment.trainer)
    # If the split depends on the seed, at most one of the first two is that of the source run.
    if experiment.runs > 1:
        source = RunDirectory(Path(str(experiment.trainer.init_from)))
        validate_source_data(source, load_dataset(experiment.dataset, experiment.seed + 1))
    return notes


def _validate_new_parameters(model_name: str, first: nn.Module, second: nn.Module) -> None:
    """Reject a factory that reuses a trainable module, which each seed would continue to train."""
    first_ids = {id(parameter) for parameter in first.parameters() if parameter.requires_grad}
    for name, parameter in second.named_parameters():
        if id(parameter) in first_ids:
            raise InputError(
                f"model={model_name} returns the same trainable parameter {name} from every call, so runs "
                "would not be independent. Create the module inside the factory, or use copy.deepcopy."
            )


def _validate_relations(column: str | None, dataset: Dataset) -> None:
    if column and (value_count := dataset.merged_edge_categories.get(column)):
        kept_count = len(dataset.edge_categories[column]) - 1
        raise InputError(
            f"The column {column} has {value_count:,} relations, and all but the {kept_count} commonest "
            f"would become one. Set dataset.max_edge_categories={value_count} to keep them, or a lower "
            "number to merge the rest, or choose another model.relation."
        )


def _estimate_seconds(experiment: ExperimentConfig, dataset: Dataset, encoder: Encoder | None) -> float:
    """Estimate a run's time within a factor of ten. The constants approximate the papers' recipes."""
    if encoder is None:
        return 1 + dataset.num_nodes / 1e3
    epoch_count = min(experiment.trainer.max_epochs, 8 * experiment.trainer.patience)
    # With sparse features, nearly all parameters are in a first layer whose cost is negligible.
    parameters = (p for p in encoder.parameters() if not nn.parameter.is_lazy(p))
    parameter_count = 0 if dataset.sparse_features else sum(p.numel() for p in parameters)
    epoch_seconds = 1e-3 + 2e-7 * (dataset.num_nodes + dataset.num_edges)
    epoch_seconds += 3e-11 * parameter_count * dataset.num_nodes
    return 0.1 + epoch_count * epoch_seconds * (encoder.relative_cost or 1)


def _format_missing_labels(dataset: Dataset) -> list[str]:
    sizes, unit = dataset.get_split_sizes().values(), f"{dataset.level}s"
    row_count, unlabelled_count = (sum(size[key] for size in sizes) for key in (unit, "unlabelled"))
    if not unlabelled_count:
        return []
    return [
        f"{1 - unlabelled_count / row_count:.1%} of {unit} are labelled. "
        f"The other {unlabelled_count:,} are left out of loss and metric."
    ]
