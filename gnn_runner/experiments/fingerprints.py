"""Computes the fingerprints of an experiment's config, data and code."""

from collections.abc import Mapping
from typing import Any

from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.data.dataset import Dataset
from gnn_runner.experiments.code_fingerprint import PACKAGE, compute_code_fingerprint
from gnn_runner.experiments.components import get_estimator_factory
from gnn_runner.experiments.user_code import collect_user_sources, iterate_strings
from gnn_runner.runs.identity import Fingerprints, compute_config_fingerprint

TRAINING_ENTRY_POINT = "gnn_runner.experiments.run_job.train_run"


def compute_fingerprints(experiment: ExperimentConfig, dataset: Dataset) -> Fingerprints:
    """Compute the fingerprints that, with a seed, identify a run of `experiment` on `dataset`."""
    config = experiment.dump_without_annotations()
    code = compute_code_fingerprint(find_entry_points(experiment), collect_user_sources(config))
    return Fingerprints(compute_config_fingerprint(config), dataset.fingerprint, code)


def compute_loader_fingerprint(experiment: ExperimentConfig) -> str:
    """Compute a digest of the dataset loader's code, which does not depend on the model."""
    config = experiment.dataset.model_dump()
    return compute_code_fingerprint(_find_package_paths(config), collect_user_sources(config))


def find_entry_points(experiment: ExperimentConfig) -> list[str]:
    """Return the dotted paths from which all of this package's code that a run executes is reachable."""
    factory = get_estimator_factory(experiment.model)
    factory_path = f"{factory.__module__}.{factory.__name__}"
    return [TRAINING_ENTRY_POINT, factory_path, *_find_package_paths(experiment.dump_without_annotations())]


def _find_package_paths(config: Mapping[str, Any]) -> list[str]:
    return [value for _, value in iterate_strings(config) if value.startswith(f"{PACKAGE}.")]
