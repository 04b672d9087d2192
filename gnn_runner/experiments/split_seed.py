"""Resolves `dataset.split_seed=auto`, which depends on how many splits the data has."""

from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.experiments.components import load_dataset


def resolve_auto_split_seed(experiment: ExperimentConfig) -> ExperimentConfig:
    """Replace `dataset.split_seed=auto` with `seed` if the dataset has several splits, and else with 0."""
    if experiment.dataset.arguments.get("split_seed") != "auto":
        return experiment
    config = experiment.dataset.model_copy(update={"split_seed": 0})
    if load_dataset(config, 0).split_count > 1:
        config = config.model_copy(update={"split_seed": "seed"})
    return experiment.model_copy(update={"dataset": config})
