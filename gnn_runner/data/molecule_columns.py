"""`dataset.features` for molecules: input columns beside the SMILES, such as temperature and solvent."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gnn_runner.data.tables.features import Feature, Floats, concatenate_columns
from gnn_runner.data.tables.leakage import create_row_meter
from gnn_runner.data.tables.parsers import Mask, Numbers
from gnn_runner.data.tables.schema import ParseOptions, StoredModel
from gnn_runner.data.tables.selection import MAX_CATEGORIES, ColumnProfile, ColumnRole, FeatureSelector
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError


class ColumnEncoder(StoredModel):
    """Hold the fitted encoders of the columns. Every field name is stored in `model.json`.

    Attributes:
        styles, units: The formats that were detected in training. See `ColumnFormats`.
    """

    features: list[Feature]
    parse_options: ParseOptions
    styles: dict[str, str]
    units: dict[str, str]

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def parse_table(self, table: SourceTable) -> list[tuple[Feature, Numbers]]:
        """Return each feature with its parsed column of `table`."""
        columns = TableParser(table, self.parse_options, self.styles, self.units).iterate_columns(self.names)
        return [
            (feature, feature.parse(column)) for feature, column in zip(self.features, columns, strict=True)
        ]

    def encode_table(self, table: SourceTable) -> Floats:
        """Return the standardized inputs of all rows of `table`, `[row_count, width]`."""
        blocks = [feature.encode_inputs(values) for feature, values in self.parse_table(table)]
        return concatenate_columns(blocks, len(table))


def fit_column_encoder(
    table: SourceTable,
    options: ParseOptions,
    names: Sequence[str],
    categorical_names: Sequence[str],
    fixed_roles: Mapping[str, ColumnRole],
    y: NDArray,
    train_mask: Mask,
) -> tuple[ColumnEncoder, list[str]]:
    """Fit the columns `names` on the rows in `train_mask`. Also return notes on their use and their leakage.

    Args:
        categorical_names: The columns that are categories, even if their values are numbers.
        fixed_roles: The columns that must not be in `names`.
        y: The labels of all rows.
    """
    parser = TableParser(table, options)
    selector = FeatureSelector(fixed_roles, {}, names, (), categorical_names, MAX_CATEGORIES["nodes"])
    meter = create_row_meter(y, np.flatnonzero(train_mask))
    profiles = [
        profile for profile in selector.profile_columns(parser, train_mask, meter) if profile.name in names
    ]
    features = [profile.feature.hash_categories(table.digest) for profile in profiles if profile.feature]
    if not features:
        raise InputError(
            f"dataset.features has no column that varies in the training rows: {', '.join(names)}."
        )
    encoder = ColumnEncoder(
        features=features, parse_options=options, styles=parser.formats.styles, units=parser.formats.units
    )
    return encoder, _describe_profiles(profiles)


def _describe_profiles(profiles: Sequence[ColumnProfile]) -> list[str]:
    used = ", ".join(f"{profile.name} ({profile.feature.kind})" for profile in profiles if profile.feature)
    unused = ", ".join(f"{profile.name} ({profile.role})" for profile in profiles if not profile.feature)
    leakage_notes = [
        f"The column {profile.name} probably leaks the label: {profile.leakage.describe()}. "
        "Remove it from dataset.features, unless you will know it when you predict."
        for profile in profiles
        if profile.leakage and profile.leakage.is_leak
    ]
    return [f"Features beside the molecule: {used}." + f" Not used: {unused}." * bool(unused), *leakage_notes]
