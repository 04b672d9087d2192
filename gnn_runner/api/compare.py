"""Compares graph networks with simpler baselines, on the same seeds and splits."""

from contextlib import AbstractContextManager
from typing import Any

from gnn_runner.api.options import DocumentOptions, Overrides, PathLike
from gnn_runner.api.process_state import isolate_call
from gnn_runner.api.request import ConfigSource, ExperimentRequest
from gnn_runner.api.results import Report
from gnn_runner.config.groups import PRIMARY_CONFIG, get_config_directory
from gnn_runner.config.recipes import load_recipe_index
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.errors import InputError
from gnn_runner.reports.baseline_comparison import (
    ADAMIC_ADAR,
    COMMON_NEIGHBORS,
    EGNN,
    LINK_MLP,
    MLP,
    RGAT,
    SHUFFLED,
    TREES,
    build_baseline_report,
)

DEFAULT_RUN_COUNT = 5
NETWORKS = {"GCN": "gcn", "GAT": "gat", RGAT: "rgat", EGNN: "egnn_c", SHUFFLED: "egnn_c"}
DEFAULT_BASELINES = {MLP: "mlp", TREES: "boosted_trees"}
BASELINES_BY_TASK = {
    "link_prediction": {LINK_MLP: "mlp", COMMON_NEIGHBORS: "common_neighbors", ADAMIC_ADAR: "adamic_adar"}
}
# The values of dataset options with which the MLP gets no input from the graph.
NO_GRAPH_OPTIONS = {"summaries": "false", "label_features": "false", "label_delay": "null"}


def compare_models(
    overrides: Overrides = (),
    *,
    dataset: Any = None,
    config_directory: PathLike | None = None,
    config_name: str = PRIMARY_CONFIG,
    verbose: bool = False,
    **options: Any,
) -> Report:
    """Train and compare an MLP, boosted trees, GCN, GAT and EGNN, as `gnn-run compare` does.

    RGAT is added if the dataset has relations, and a model that has a tuned recipe uses it.
    For link prediction, common neighbors and Adamic-Adar replace the trees.
    See `run_experiment` for the arguments. `runs` defaults to 5.
    """
    with isolate_call(verbose, trains=True):
        source = ConfigSource(config_directory, config_name, dataset)
        return CompareRequest(overrides, options, source).run(verbose)


class CompareRequest(ExperimentRequest[DocumentOptions, Report]):
    """`configs` has one item per entry of `_models`, which maps display names to values of `model`."""

    options_class = DocumentOptions

    def _compose_configs(self, overrides: list[str]) -> list[ExperimentConfig]:
        (overrides,) = self.composer.expand_sweep(
            [f"runs={DEFAULT_RUN_COUNT}", *overrides], "compare runs one configuration per model."
        )
        for key in self._get_keys(overrides):
            if key.partition(".")[0] == "model" or key in (
                "trainer.score_test",
                "dataset.shuffle_edge_features",
            ):
                raise InputError(
                    f"compare chooses {key} itself. To compare other configurations, sweep with -m."
                )
        if self.source.config_name == PRIMARY_CONFIG:
            # This is the default here, and would be an error for a model that has no tuned recipe.
            overrides = [override for override in overrides if override != "recipe=tuned"]
        base_config = self.composer.compose_experiment(overrides)
        task = str(base_config.dataset.arguments.get("task"))
        self._models = BASELINES_BY_TASK.get(task, DEFAULT_BASELINES) | NETWORKS
        combinations = {
            label: [*overrides, *self._get_model_overrides(label, base_config, overrides)]
            for label in self._models
        }
        configs = self.composer.compose_experiments(list(combinations.values()))
        # A model's recipe may set trainer.metric, and the scores are comparable only under one metric.
        metrics = sorted({config.trainer.metric for config in configs} - {"auto"})
        if len(metrics) > 1:
            raise InputError(
                f"The models' recipes use different metrics: {', '.join(metrics)}. Set trainer.metric."
            )
        if not metrics:
            return configs
        return self.composer.compose_experiments(
            [[*combination, f"trainer.metric={metrics[0]}"] for combination in combinations.values()]
        )

    def _get_model_overrides(
        self, label: str, base_config: ExperimentConfig, overrides: list[str]
    ) -> list[str]:
        """Return the overrides that select the strongest form of the contender `label`."""
        model, arguments = self._models[label], base_config.dataset.arguments
        model_overrides, dataset_options = [f"model={model}"], {}
        if "recipe" not in self._get_keys(overrides) and self._has_tuned_recipe(model, base_config):
            model_overrides.append("recipe=tuned")
        elif label == TREES:
            model_overrides.append("model.aggregates=all")
        if "label_features" in arguments:
            # A model's recipe must not give it labels that the others lack.
            dataset_options["label_features"] = str(arguments["label_features"])
        if label in (MLP, LINK_MLP):
            dataset_options |= {key: value for key, value in NO_GRAPH_OPTIONS.items() if key in arguments}
        if label == SHUFFLED:
            model_overrides.append("++dataset.shuffle_edge_features=true")
        return [*model_overrides, *(f"dataset.{key}={value}" for key, value in dataset_options.items())]

    def _has_tuned_recipe(self, model: str, base_config: ExperimentConfig) -> bool:
        # Another primary config selects its own recipe.
        if self.source.config_name != PRIMARY_CONFIG:
            return False
        task = base_config.dataset.arguments.get("task")
        path = f"recipe/tuned/{model}/{task if task in BASELINES_BY_TASK else base_config.dataset.name}"
        directories = filter(None, [get_config_directory(), self.config_directory])
        return path in load_recipe_index() or any((root / f"{path}.yaml").is_file() for root in directories)

    def _execute(self, verbose: bool, import_context: AbstractContextManager[None]) -> Report:
        with import_context:
            from gnn_runner.api.execution import execute_plan, group_records
            from gnn_runner.experiments.plan import build_plan, prepare_experiment, prepare_experiments

        configs = dict(zip(self._models, map(self._apply_components, self.configs), strict=True))
        shuffled_config, rgat_config, notes = configs.pop(SHUFFLED), configs.pop(RGAT), []
        experiments = dict(zip(configs, prepare_experiments(list(configs.values())), strict=True))
        if experiments[EGNN].has_relations:
            experiments[RGAT] = prepare_experiment(rgat_config)
        if experiments[EGNN].has_edge_features:
            experiments[SHUFFLED] = prepare_experiment(shuffled_config)
        else:
            notes.append(
                "Do the edge features help? The edges have none, so the run that shuffles them is omitted."
            )
        experiments = {label: experiments[label] for label in self._models if label in experiments}
        if tuned_labels := [label for label, item in experiments.items() if _is_tuned(item.experiment)]:
            notes.append(
                f"recipe=tuned applies to {', '.join(tuned_labels)}. The other models are not tuned."
            )
        titles = {prepared.fingerprints: label for label, prepared in experiments.items()}
        records = execute_plan(build_plan(list(experiments.values())), verbose, titles=titles)
        document = build_baseline_report(group_records(experiments, records), notes)
        directories = [
            f"{label}: {item.create_runs()[0].directory.path.parent}" for label, item in experiments.items()
        ]
        return Report.from_document(document, self.options.output_files, records, directories)


def _is_tuned(config: ExperimentConfig) -> bool:
    return config.recipe_info is not None and config.recipe_info.name.startswith("tuned/")
