"""Runs the cells of a table file as one plan, and reports them, beside any published values."""

from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from gnn_runner.api.options import Overrides, PathLike
from gnn_runner.api.process_state import isolate_call
from gnn_runner.api.request import ConfigSource, ExperimentRequest
from gnn_runner.api.results import Report
from gnn_runner.api.table_options import TableOptions
from gnn_runner.config.groups import PRIMARY_CONFIG, find_group_options
from gnn_runner.config.schema import ExperimentConfig
from gnn_runner.config.unused_keys import validate_overrides
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.reports.comparison import RunGroup, replace_main_metric
from gnn_runner.reports.matrix import MatrixSettings, validate_reference
from gnn_runner.reports.reference_table import ReferenceCell, read_reference_table
from gnn_runner.reports.reproduction import build_benchmark_report, build_reproduction_report
from gnn_runner.runs.identity import ANNOTATION_KEYS, EXECUTION_KEYS

if TYPE_CHECKING:
    from gnn_runner.experiments.plan import PreparedExperiment

SELECTION_HINT = "Select cells with rows=a,b and columns=a,b."
SWEEP_HINT = f"A table's cell has one configuration. {SELECTION_HINT}"

# The names of a cell's row and column.
type CellName = tuple[str, str]


def reproduce_table(
    overrides: Overrides = (),
    *,
    config_directory: PathLike | None = None,
    config_name: str = PRIMARY_CONFIG,
    verbose: bool = False,
    **options: Any,
) -> Report:
    """Run the cells of a table, as `gnn-run reproduce` does. See `run_experiment` for the shared arguments.

    Args:
        overrides: Overrides for every cell, such as `runs=10`.
        **options: `table` (a name or a file), `rows`, `columns`, `layout`, `reference`, `corrected`,
            `precision`, `standalone`, `to` and `overwrite`.
    """
    with isolate_call(verbose, trains=True):
        return ReproduceRequest(overrides, options, ConfigSource(config_directory, config_name)).run(verbose)


class ReproduceOptions(TableOptions):
    table: str | Path = Field("", description="the name of a table, or the path of a table file; required")


class ReproduceRequest(ExperimentRequest[ReproduceOptions, Report]):
    """`configs` has one item per selected cell whose row is not just quoted from the paper."""

    options_class = ReproduceOptions

    def _compose_configs(self, overrides: list[str]) -> list[ExperimentConfig]:
        self._table = read_reference_table(self._find_table())
        self._cells = list(self._table.select_cells(self.options.row_patterns, self.options.column_patterns))
        (self._overrides,) = self.composer.expand_sweep(overrides, SWEEP_HINT)
        keys = self._get_keys(self._overrides)
        if fixed_key := next(
            (key for key in keys if key in ("model", "dataset", "name", "trainer.score_test")), None
        ):
            raise InputError(f"The table chooses {fixed_key}. {SELECTION_HINT}")
        self._runnable_cells = [cell for cell in self._cells if cell.row.settings is not None]
        if not self._runnable_cells:
            raise InputError(
                "The selected rows are only quoted, so there is nothing to run. Add a row with `settings`."
            )
        self._matrix_settings = self._resolve_matrix_settings()
        # Columns that show several scores of the same runs share a config.
        self._config_cache: dict[tuple[str, ...], ExperimentConfig] = {}
        configs = [self._compose_cell(cell) for cell in self._runnable_cells]
        validate_overrides(keys, configs)
        return configs

    def _resolve_matrix_settings(self) -> MatrixSettings | None:
        """Return the settings of the matrix layout, or None for the list layout."""
        default_layout = self._table.layout or ("list" if self._table.has_published_values else "matrix")
        if (self.options.layout or default_layout) == "list":
            self.options.reject_matrix_options()
            return None
        settings = self.options.matrix_settings
        labels = {cell.row_name: cell.row_label for cell in self._runnable_cells}
        if duplicates := [label for label, count in Counter(labels.values()).items() if count > 1]:
            raise InputError(f"layout=matrix needs distinct row labels, but {duplicates[0]!r} is repeated.")
        reference = settings.reference and labels.get(settings.reference, settings.reference)
        validate_reference(reference, list(labels.values()))
        return replace(settings, reference=reference)

    def _find_table(self) -> Path:
        name, paths = str(self.options.table), find_group_options("table", self.config_directory)
        if name in paths:
            return paths[name]
        if (path := Path(name).expanduser()).is_file():
            return path
        problem = f"table={name} is neither a table's name nor a file." if name else "table=NAME is required."
        raise InputError(f"{problem} {suggest_names(name, paths)}")

    def _compose_cell(self, cell: ReferenceCell) -> ExperimentConfig:
        row_overrides = cell.row.settings or ()
        overrides = f"runs={self._table.runs}", *self._table.settings, *cell.column.settings, *row_overrides
        try:
            if overrides not in self._config_cache:
                self._config_cache[overrides] = self._compose_config([*overrides, *self._overrides])
            config = self._config_cache[overrides]
            validate_overrides(self._get_keys(row_overrides), [config])
        except InputError as error:
            raise InputError(f"In row {cell.row_name}, column {cell.column_name}: {error}") from None
        if cell.column.split == "test" and not config.trainer.score_test:
            raise InputError(f"Column {cell.column_name} shows test scores, but trainer.score_test is false.")
        return config

    def _compose_config(self, overrides: list[str]) -> ExperimentConfig:
        """Compose `overrides`, with any applicable `preferred_recipe` unless they select a recipe."""
        (combination,) = self.composer.expand_sweep(overrides, SWEEP_HINT)
        config, recipe = self.composer.compose_experiment(combination), self._table.preferred_recipe
        if recipe is None or "recipe" in self._get_keys(combination):
            return config
        if recipe not in (recipes := find_group_options("recipe", self.config_directory)):
            raise InputError(
                f"The preferred_recipe {recipe!r} does not exist. {suggest_names(recipe, recipes)}"
            )
        datasets = find_group_options(f"recipe/{recipe}/{config.model.name}", self.config_directory)
        if config.dataset.name not in datasets:
            return config
        return self.composer.compose_experiment([f"recipe={recipe}", *combination])

    def _execute(self, verbose: bool, import_context: AbstractContextManager[None]) -> Report:
        with import_context:
            from gnn_runner.api.execution import execute_plan, group_records
            from gnn_runner.experiments.plan import build_plan, prepare_experiments

        distinct_configs = list(self._config_cache.values())
        experiments = prepare_experiments(distinct_configs)
        by_cell = {
            (cell.row_name, cell.column_name): experiments[distinct_configs.index(config)]
            for cell, config in zip(self._runnable_cells, self.configs, strict=True)
        }
        self._validate_metrics(by_cell)
        records = execute_plan(build_plan(experiments), verbose)
        groups = self._select_scores(group_records(by_cell, records))
        arguments = self._table, self._cells, groups, self._describe_deviations()
        if self._matrix_settings:
            document = build_benchmark_report(*arguments, self._matrix_settings)
        else:
            document = build_reproduction_report(*arguments)
        document = replace(document, is_standalone=self.options.standalone is not False)
        return Report.from_document(document, self.options.output_files, records)

    def _validate_metrics(self, experiments: Mapping[CellName, "PreparedExperiment"]) -> None:
        """Raise `InputError` unless each cell's runs record the metric that its column shows."""
        from gnn_runner.experiments.components import load_dataset
        from gnn_runner.training.evaluation import create_task

        metrics: dict[str, str] = {}
        for (_, name), prepared in experiments.items():
            column = self._table.columns[name]
            if column.score and name not in metrics:
                config = prepared.experiment
                names = create_task(load_dataset(config.dataset, config.seed), config.trainer).build_metrics()
                if column.score not in names:
                    raise InputError(
                        f"columns.{name}.score is {column.score}, which its runs do not record. "
                        f"{suggest_names(column.score, names)}"
                    )
            metric = metrics.setdefault(name, column.metric or prepared.metric)
            if metric != prepared.metric and (column.metric or not column.score):
                raise InputError(
                    f"columns.{name}.metric is {metric}, but its runs measure {prepared.metric}. "
                    f"Add trainer.metric={metric} to the column's settings, or use `score` for `metric`."
                )

    def _select_scores(self, groups: Mapping[CellName, RunGroup]) -> dict[CellName, RunGroup]:
        """Make each column's `score` the main metric of its runs. Omit those for which it is undefined."""
        selected = {}
        for key, group in groups.items():
            score = self._table.columns[key[1]].score
            if records := replace_main_metric(group.records, score) if score else group.records:
                selected[key] = RunGroup(records)
        return selected

    def _describe_deviations(self) -> list[str]:
        """Return a note for each way in which this request differs from the table's protocol."""
        changes = [
            override
            for override, key in zip(self._overrides, self._get_keys(self._overrides), strict=True)
            if not key.startswith((*EXECUTION_KEYS, *ANNOTATION_KEYS, "out", "runs"))
        ]
        notes = [f"Overrides that differ from the table: {' '.join(changes)}."] if changes else []
        if run_counts := sorted({config.runs for config in self.configs} - {self._table.runs}):
            actual = " or ".join(map(str, run_counts))
            notes.append(f"The file has {self._table.runs} runs per cell, and this table has {actual}.")
        return notes
