"""`dataset=smiles`: a user's table of molecules."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.data.cache import Arrays, load_cached_arrays
from gnn_runner.data.dataset import Dataset
from gnn_runner.data.descriptors import DescriptorEncoder
from gnn_runner.data.featurizers import FeaturizerName
from gnn_runner.data.molecule_columns import ColumnEncoder, fit_column_encoder
from gnn_runner.data.molecules import (
    append_descriptors,
    build_cache_key,
    build_molecule_dataset,
    build_molecule_graph,
    describe_invalid_smiles,
    get_featurizer_name,
    group_duplicates,
    load_descriptors,
    read_smiles,
)
from gnn_runner.data.splits import SplitFractions, find_split_errors
from gnn_runner.data.splitters import SplitItems
from gnn_runner.data.tables.archive import TableFile
from gnn_runner.data.tables.config import LABEL_NAMES, LabelledTableConfig
from gnn_runner.data.tables.names import ID_NAME, Names, find_default_column, resolve_column_names
from gnn_runner.data.tables.selection import ColumnRole
from gnn_runner.data.tables.source import SourceTable, open_database
from gnn_runner.data.tables.splitting import create_row_splitter
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError, suggest_names

SMILES_NAMES = ("smiles", "canonical_smiles", "isomeric_smiles", "smi", "structure")
MAX_LENGTH = 5000


class SmilesDatasetConfig(LabelledTableConfig):
    path: str | None = None
    smiles: str | None = None
    id: str | None = None
    features: Names | None = None
    categories: Names | None = None
    featurizer: FeaturizerName = "basic"
    bond_properties: bool = True
    descriptors: bool = False
    shares: SplitFractions = Field([0.8, 0.1, 0.1])


def load_smiles(**arguments: Any) -> Dataset:
    """Load a table of molecules. The arguments are the fields of `SmilesDatasetConfig`."""
    config = SmilesDatasetConfig(**arguments)
    if not config.path:
        raise InputError("dataset=smiles needs dataset.path=FILE.")
    with open_database() as connection:
        config.validate_unused(("missing_ids",), "on molecules")
        if not config.time:
            config.validate_unused(("val_from", "test_from"), "without dataset.time")
        options = config.get_text_options([config.smiles] if config.smiles else SMILES_NAMES)
        table = SourceTable(connection, "dataset.path", config.path, options)
        config.validate_separator(table)
        column = find_smiles_column(table, config.smiles)
        names = resolve_column_names(config.label, [table], "dataset.label") if config.label else []
        if not (names := names or list(filter(None, [find_default_column(table, [*LABEL_NAMES, "target"])]))):
            others = [name for name in table.names if name != column]
            raise InputError(
                f"Name the label of {table.file} with dataset.label. {suggest_names('', others[:30])}"
            )
        if column in names:
            raise InputError(f"The column {column} cannot be both the SMILES and the label.")
        if config.time and table.require_column(config.time, "dataset.time") in (column, *names):
            raise InputError(f"dataset.time={config.time} cannot also be the SMILES or the label.")
        parser = TableParser(table, config)
        labels = config.read_labels(parser, names)
        arrays, notes = read_molecules(table, column, config.featurizer)
        is_valid = np.isin(np.arange(len(table)), arrays["rows"])
        labels.y[~is_valid] = labels.missing_value
        scaffolds = np.full(len(table), -1)
        scaffolds[labels.label_mask] = arrays["scaffolds"][labels.label_mask[is_valid]]
        smiles = table.fetch_texts(column)
        duplicates = group_duplicates(smiles.tolist(), config.split)
        items = SplitItems(labels.task, labels.y, config.shares, duplicates, scaffolds)
        split = create_row_splitter(config, parser, items).select_split(config.split_seed)
        encoder, feature_notes = _fit_features(config, table, column, names, labels.y, split.set_indices == 0)
        graph_attr = encoder.encode_table(table)[is_valid] if encoder else None
        used_names = [column, *names, *(encoder.names if encoder else ())]
        id_column = find_id_column(table, config.id, used_names)
        file = TableFile.from_table(table, [*used_names, *filter(None, [id_column])], split.set_indices)
    # Separate assays are each scored by their ranking, as in MoleculeNet.
    task = "multitask" if labels.task == "multilabel" else labels.task
    return build_molecule_dataset(
        arrays,
        torch.from_numpy(labels.y[is_valid]),
        split.set_indices[is_valid],
        config.bond_properties,
        config.featurizer,
        graph_attr,
        smiles[is_valid].tolist() if config.descriptors else None,
        task=task,
        classes=labels.classes,
        negative_class=labels.negative_class,
        top_k=config.top_k,
        notes=(labels.describe(names), split.note, *feature_notes, *notes),
        split_name=split.name,
        **split.get_dataset_fields(),
        validation_errors=tuple(find_split_errors(task, labels.y, split.set_indices)),
        source_digest=file.digest,
        files=(file,),
        preprocessing={
            "smiles": column,
            "id": id_column,
            "labels": names,
            "encoding": config.encoding,
            "separator": config.separator,
            "columns": encoder.model_dump() if encoder else None,
        },
    )


def _fit_features(
    config: SmilesDatasetConfig,
    table: SourceTable,
    smiles_column: str,
    label_names: Collection[str],
    y: NDArray[Any],
    train_mask: NDArray[np.bool_],
) -> tuple[ColumnEncoder | None, list[str]]:
    """Return the encoder of `dataset.features`, or None if that is unset, and its notes."""
    names = resolve_column_names(config.features or [], [table], "dataset.features")
    categorical_names = resolve_column_names(config.categories or [], [table], "dataset.categories")
    if unlisted_name := next((name for name in categorical_names if name not in names), None):
        raise InputError(f"dataset.categories names {unlisted_name}, which is not in dataset.features.")
    if smiles_column in names:
        raise InputError(f"dataset.features names {smiles_column}, which is the SMILES column.")
    # Without training rows nothing can be fitted, and the dataset's validation errors report the split.
    if not names or not train_mask.any():
        return None, []
    roles = dict.fromkeys(label_names, ColumnRole.LABEL)
    return fit_column_encoder(table, config.parse_options, names, categorical_names, roles, y, train_mask)


def get_feature_names(preprocessing: Mapping[str, Any]) -> list[str]:
    """Return the columns beside the SMILES that a saved model with this `preprocessing` reads."""
    encoder = load_column_encoder(preprocessing)
    return encoder.names if encoder else []


def read_prediction_graph(
    table: SourceTable, column: str, preprocessing: Mapping[str, Any]
) -> tuple[Data, Tensor, list[str]]:
    """Encode `table` as a saved model's `preprocessing` describes.

    Returns:
        The union of the valid molecules in `column`, their indices in `table`, and a note on any others.
    """
    featurizer, encoder = get_featurizer_name(preprocessing), load_column_encoder(preprocessing)
    arrays, notes = read_molecules(table, column, featurizer)
    graph_attr = encoder.encode_table(table)[arrays["rows"]] if encoder else None
    if fields := preprocessing.get("descriptors"):
        descriptors = load_descriptors(table.fetch_texts(column)[arrays["rows"]].tolist())
        graph_attr = append_descriptors(graph_attr, descriptors, DescriptorEncoder.model_validate(fields))
    union = build_molecule_graph(arrays, preprocessing["edge_features"], featurizer, graph_attr)
    return union, torch.from_numpy(arrays["rows"]), notes


def load_column_encoder(preprocessing: Mapping[str, Any]) -> ColumnEncoder | None:
    """Return the encoder of `dataset.features` that a saved model stores, if it has one."""
    return ColumnEncoder.model_validate(fields) if (fields := preprocessing.get("columns")) else None


def find_smiles_column(table: SourceTable, name: str | None, default_name: str = "smiles") -> str:
    """Return the column `name`, or else `default_name`, or else one of `SMILES_NAMES`."""
    if (
        column := table.require_column(name, "dataset.smiles")
        if name
        else find_default_column(table, [default_name, *SMILES_NAMES])
    ):
        return column
    raise InputError(
        f"No SMILES column was found in {table.file}. Set dataset.smiles. "
        f"{suggest_names('', table.names[:30])}"
    )


def find_id_column(table: SourceTable, name: str | None, other_names: Collection[str]) -> str | None:
    """Return the column `name`, or else the first that is named like an id and is not in `other_names`."""
    if name:
        return table.require_column(name, "dataset.id")
    candidates = [
        *filter(ID_NAME.search, table.names),
        find_default_column(table, ["name", "compound", "title"]),
    ]
    return next((candidate for candidate in candidates if candidate and candidate not in other_names), None)


def read_molecules(
    table: SourceTable, column: str, featurizer: FeaturizerName = "basic"
) -> tuple[Arrays, list[str]]:
    """Return the arrays of the molecules that RDKit can parse, and a note on any others."""
    texts = table.fetch_texts(column)
    if (is_too_long := np.array([len(text) > MAX_LENGTH for text in texts])).any():
        table.raise_cell_error(
            column, is_too_long, f"has more than {MAX_LENGTH:,} characters, which is the limit."
        )
    cache_key = build_cache_key(texts.tolist()) | {"featurizer": featurizer.encode()}
    arrays = load_cached_arrays("smiles", cache_key, lambda: read_smiles(texts.tolist(), featurizer))
    invalid_rows = np.setdiff1d(np.arange(len(table)), arrays["rows"])
    if len(invalid_rows) == len(table):
        table.raise_cell_error(column, np.ones(len(table), bool), "is not SMILES.")
    lines = [f"row {table.rows[row]}: {texts[row] or '(blank)'}" for row in invalid_rows]
    return arrays, describe_invalid_smiles(lines, len(table))
