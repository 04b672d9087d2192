"""Assigns each column of a table its role, and fits an encoder for each feature."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from gnn_runner.data.tables.features import INVALID_CELL_HINT, Feature, has_variation, read_categories
from gnn_runner.data.tables.leakage import Leakage, LeakageMeter
from gnn_runner.data.tables.names import ID_NAME, find_default_column
from gnn_runner.data.tables.parsers import Column, Mask, Numbers
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError

TIME_NAMES = ("time", "timestamp", "date", "date_time", "ts")
SPLIT_NAMES = ("split", "fold", "subset", "train_mask", "val_mask", "test_mask")
# Text with more distinct values than this fraction of its rows is free text, and not a category.
MAX_DISTINCT_FRACTION = 0.5
MAX_MEAN_LENGTH = 40
# Each edge category costs EGNN three channels, so edges keep fewer.
MAX_CATEGORIES = {"nodes": 256, "edges": 16}


class ColumnRole(StrEnum):
    """What a column is used for, or why it is unused. Messages show the value."""

    ID = "id"
    SOURCE = "source"
    TARGET = "target"
    ENTITY = "entity"
    LABEL = "label"
    TIME = "time"
    SPLIT = "split"
    FEATURE = "feature"
    EXCLUDED = "excluded"
    NOT_LISTED = "not named"
    FREE_TEXT = "free text"
    CONSTANT = "constant"
    ROW_COUNTER = "row counter"
    ID_LIKE = "an id"
    TIME_LIKE = "a time"
    SPLIT_LIKE = "a split"
    LABEL_LIKE = "has the label's name"


# The roles of columns that are unused although no option says so.
AUTO_EXCLUDED_ROLES = frozenset(
    (
        *(ColumnRole.FREE_TEXT, ColumnRole.CONSTANT, ColumnRole.ROW_COUNTER),
        *(ColumnRole.ID_LIKE, ColumnRole.TIME_LIKE, ColumnRole.SPLIT_LIKE, ColumnRole.LABEL_LIKE),
    )
)
UNUSED_ROLES = AUTO_EXCLUDED_ROLES | {ColumnRole.EXCLUDED, ColumnRole.NOT_LISTED}


@dataclass(frozen=True)
class ColumnProfile:
    """A column's role, and for a feature its encoder and parsed values.

    Attributes:
        leakage: How much of the label the feature reveals alone.
        is_listed: Whether `dataset.features` or `dataset.edge_features` names it.
        category_count: The number of distinct values on the rows that a categorical feature was fitted on.
    """

    name: str
    role: ColumnRole
    feature: Feature | None = None
    values: Numbers | None = None
    leakage: Leakage | None = None
    is_listed: bool = False
    category_count: int = 0


@dataclass(frozen=True)
class FeatureSelector:
    """Selects the features of one table.

    Attributes:
        fixed_roles: The columns that are never features.
        default_roles: The columns that are features only if they are in `feature_names`.
        feature_names: The only features, or None to select all that qualify.
    """

    fixed_roles: Mapping[str, ColumnRole]
    default_roles: Mapping[str, ColumnRole]
    feature_names: Collection[str] | None
    excluded_names: Collection[str]
    categorical_names: Collection[str]
    category_limit: int

    def profile_columns(
        self, parser: TableParser, fit_mask: Mask, meter: LeakageMeter | None
    ) -> list[ColumnProfile]:
        """Return a profile of each column, with the encoders fitted on the rows in `fit_mask`."""
        table, has_list = parser.table, self.feature_names is not None
        default_roles = {
            name: role
            for role, names in ((ColumnRole.TIME_LIKE, TIME_NAMES), (ColumnRole.SPLIT_LIKE, SPLIT_NAMES))
            for candidate in names
            if (name := find_default_column(table, [candidate]))
        }
        default_roles |= dict.fromkeys(filter(ID_NAME.search, table.names), ColumnRole.ID_LIKE)
        default_roles |= self.default_roles
        profiles = []
        for column in parser.iterate_columns(table.names):
            name, is_listed = column.name, column.name in (self.feature_names or ())
            role = self.fixed_roles.get(name, ColumnRole.EXCLUDED if name in self.excluded_names else None)
            if role and is_listed:
                raise InputError(f"The column {name} is {role}, and so no feature.")
            if not role and not is_listed and (has_list or name not in self.categorical_names):
                role = default_roles.get(name, ColumnRole.NOT_LISTED if has_list else None)
            profile = ColumnProfile(name, role) if role else self._fit_column(column, fit_mask, meter)
            if is_listed and profile.role is ColumnRole.FREE_TEXT:
                raise InputError(
                    f"The column {name} is free text, which is never a feature. "
                    "If its values are categories, name it in dataset.categories."
                )
            if name in self.categorical_names and profile.role not in (
                ColumnRole.FEATURE,
                ColumnRole.CONSTANT,
            ):
                raise InputError(
                    f"dataset.categories names {name}, which is no feature: it is {profile.role}."
                )
            profiles.append(profile)
        return profiles

    def _fit_column(self, column: Column, fit_mask: Mask, meter: LeakageMeter | None) -> ColumnProfile:
        name, is_listed = column.name, column.name in (self.feature_names or ())
        kind = "text" if name in self.categorical_names else column.infer_kind(fit_mask)
        if kind == "empty":
            return ColumnProfile(name, ColumnRole.CONSTANT)
        if kind == "text":
            if name not in self.categorical_names and _is_free_text(column, fit_mask):
                return ColumnProfile(name, ColumnRole.FREE_TEXT)
            texts, codes = read_categories(column)
            feature = Feature.fit_categorical(name, texts, codes[fit_mask], self.category_limit)
            raw_values, values = codes.astype(np.float64), feature.index_categories(texts, codes)
        else:
            raw_values = values = column.parse(kind, INVALID_CELL_HINT)
            if (
                not is_listed
                and fit_mask.sum() > 20
                and np.ptp(values[fit_mask] - np.flatnonzero(fit_mask)) == 0
            ):
                return ColumnProfile(name, ColumnRole.ROW_COUNTER)
            feature = Feature.fit_numeric(name, kind, values[fit_mask])
        if not has_variation(values, fit_mask):
            return ColumnProfile(name, ColumnRole.CONSTANT)
        leakage = meter(raw_values, kind == "text") if meter else None
        category_count = np.count_nonzero(np.bincount(codes[fit_mask])) if kind == "text" else 0
        return ColumnProfile(
            name, ColumnRole.FEATURE, feature, values, leakage, is_listed, int(category_count)
        )


def _is_free_text(column: Column, fit_mask: Mask) -> bool:
    lengths = column.table.fetch_values(f"coalesce(length({column.table.get_column_sql(column.name)}), 0)")[
        fit_mask
    ]
    is_distinct = column.compute_distinct_fraction(fit_mask) > MAX_DISTINCT_FRACTION
    return is_distinct or lengths[lengths > 0].mean() > MAX_MEAN_LENGTH
