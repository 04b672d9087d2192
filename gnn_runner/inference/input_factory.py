"""Selects the `PredictionInputs` class for a saved model."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from gnn_runner.data.tables.schema import ParseOptions, Schema, get_table_kind
from gnn_runner.data.tables.source import open_database
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.inference.inputs import BuiltInInputs, InputOptions, MoleculeInputs, PredictionInputs
from gnn_runner.inference.new_tables import get_columns_key
from gnn_runner.inference.saved_runs import SavedRun
from gnn_runner.inference.table_inputs import TableInputs

TABLE_KEYS = ("source", "target", "id", "check_join", *ParseOptions.model_fields)
MOLECULE_KEYS = ("path", "smiles", "id", "encoding", "separator")


@contextmanager
def open_inputs(run: SavedRun, options: InputOptions) -> Iterator[PredictionInputs]:
    """Validate `options` against the kind of dataset that `run` was trained on, and open the inputs."""
    overrides, preprocessing = options.dataset, run.metadata["preprocessing"]
    is_table, is_molecules = "table" in preprocessing, "edge_features" in preprocessing
    schema = Schema.model_validate(preprocessing["table"]) if is_table else None
    valid_keys = _list_table_keys(schema, overrides) if schema else MOLECULE_KEYS if is_molecules else ()
    if unknown_key := next((key for key in overrides if key not in valid_keys), None):
        suggestion = suggest_names(f"dataset.{unknown_key}", (f"dataset.{key}" for key in valid_keys))
        raise InputError(
            f"A model of dataset={run.result.dataset} takes no dataset.{unknown_key} here. {suggestion}"
        )
    if blank_key := next((key for key, value in overrides.items() if not value), None):
        raise InputError(f"dataset.{blank_key}= has no value.")
    if (options.history or not options.check_ranges) and not options.has_new_table:
        key = "history" if options.history else "check_ranges"
        raise InputError(f"{key}= is for a new table, given as dataset.edges or dataset.nodes.")
    if options.latest_only and options.history != "append":
        raise InputError("latest_only=true requires history=append.")
    if options.latest_only and run.predicts_links:
        raise InputError("latest_only=true selects rows to list, and has no effect on link prediction.")
    if options.labels and not (schema and schema.label_features):
        raise InputError("labels= requires a run of dataset=table with dataset.label_features=true.")
    if overrides.get("check_join", "true") not in ("true", "false"):
        raise InputError(f"dataset.check_join must be true or false, not {overrides['check_join']!r}.")
    with open_database() as connection:
        if is_table:
            yield TableInputs(run, options, connection)
        elif overrides or "smiles" in preprocessing:
            yield MoleculeInputs(run, overrides, connection)
        else:
            yield BuiltInInputs(run, options.trust_code)


def _list_table_keys(schema: Schema, keys: Collection[str]) -> tuple[str, ...]:
    """Return the valid `dataset.` options, or raise an `InputError` if `keys` names an unknown table."""
    names = list(schema.layout.tables)
    table_keys = (*names, *map(get_columns_key, names))
    for key in keys:
        if get_table_kind(key) in ("nodes", "edges") and key.count(".") < 2 and key not in names:
            raise InputError(
                f"The model was trained without that table, so dataset.{key} would not be read. Its tables "
                f"are {', '.join(f'dataset.{name}' for name in names)}."
            )
    return (*table_keys, *TABLE_KEYS)
