"""Infers the schema of a user's tables: splits the labelled rows, then selects and fits the features."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gnn_runner.data.links import LINK_TASK, count_random_features
from gnn_runner.data.splits import find_split_errors
from gnn_runner.data.splitters import SplitAssignment, SplitItems, Splitter
from gnn_runner.data.tables.config import LABEL_NAMES, TableDatasetConfig
from gnn_runner.data.tables.features import Feature
from gnn_runner.data.tables.graph_tables import GraphTables, pad_rows, read_times
from gnn_runner.data.tables.ids import drop_missing_endpoints
from gnn_runner.data.tables.label_inputs import describe_label_features, resolve_label_delay
from gnn_runner.data.tables.labels import Labels
from gnn_runner.data.tables.leakage import (
    LeakageMeter,
    create_endpoint_meter,
    create_incident_edge_meter,
    create_row_meter,
)
from gnn_runner.data.tables.link_splitting import LinkTableConfig
from gnn_runner.data.tables.names import find_default_column, resolve_table_columns
from gnn_runner.data.tables.parsers import Mask
from gnn_runner.data.tables.schema import (
    RELATION_FEATURE,
    ColumnRoles,
    NodeTableRoles,
    Schema,
    get_table_kind,
    qualify_column,
)
from gnn_runner.data.tables.selection import (
    AUTO_EXCLUDED_ROLES,
    MAX_CATEGORIES,
    ColumnProfile,
    ColumnRole,
    FeatureSelector,
)
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.splitting import TimeSplitter, create_row_splitter, group_edges
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.data.tables.type_checks import describe_entity_leakage, describe_types, find_id_collisions
from gnn_runner.data.tables.windows import (
    describe_windows,
    find_visible_ends,
    find_window_errors,
    resolve_observation_window,
)
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count

MAX_SNAPSHOTS, MAX_LISTED_NAMES = 500, 15
FEATURE_OPTIONS = {"nodes": "features", "edges": "edge_features"}


@dataclass(frozen=True, eq=False)
class TableAnalysis:
    """The result of `infer_schema`. `profiles` is by table name."""

    tables: GraphTables
    schema: Schema
    labels: Labels | None
    split: SplitAssignment
    profiles: dict[str, list[ColumnProfile]]
    skipped_edge_count: int
    join_errors: Sequence[str]
    predicts_links: bool = False
    has_window_option: bool = False

    def generate_notes(self) -> Iterator[str]:
        """Yield what a user should know about how the tables were read."""
        if self.labels:
            yield self.labels.describe(self.schema.layout.labels)
        if self.split.note:
            yield self.split.note
        yield from describe_windows(self.tables, self.schema, self.split.set_indices >= 0)
        yield from describe_label_features(self.schema)
        if self.predicts_links and (column := find_default_column(self.tables.edges, LABEL_NAMES)):
            yield (
                f"Every row is a link, regardless of its value in the column {column}. "
                "If that column marks negative pairs, remove their rows."
            )
        if self.skipped_edge_count:
            yield f"Skipped {format_count(self.skipped_edge_count, 'row')} with a missing source or target."
        yield from self.tables.describe_unlisted_nodes()
        yield from describe_types(self.tables)
        if self.labels:
            yield from describe_entity_leakage(self.tables, self.labels.y, self.split.set_indices == 0)
        for name, profiles in self.profiles.items():
            used = _format_names([profile.name for profile in profiles if profile.feature]) or "none"
            unused = _format_names(
                [f"{p.name} ({p.role})" for p in profiles if p.role in AUTO_EXCLUDED_ROLES]
            )
            subject = " ".join(reversed(name.split(".")))
            yield f"Features of the {subject}: {used}." + f" Not used: {unused}." * bool(unused)
        time_names = (p.name for ps in self.profiles.values() for p in ps if p.role is ColumnRole.TIME_LIKE)
        for name in () if self.schema.layout.time else dict.fromkeys(time_names):
            yield f"To score each row from earlier rows only, set dataset.time={name}."

    def find_errors(self) -> Iterator[str]:
        """Yield the problems that stop training, and that `inspect` only lists."""
        yield from self.join_errors
        if self.predicts_links:
            set_indices = self.split.set_indices
            yield from find_split_errors(LINK_TASK, np.ones((len(set_indices), 1)), set_indices)
            return
        if not self.labels:
            yield (
                "There is no label. Name its column with dataset.label, or for edges dataset.edge_label. "
                "To predict the edges themselves, set dataset.task=link_prediction."
            )
            return
        if not self.has_window_option:
            yield from find_window_errors(self.tables, self.schema, self.split.set_indices >= 0)
        for name, profiles in self.profiles.items():
            key = FEATURE_OPTIONS[get_table_kind(name)]
            for profile in profiles:
                if profile.leakage and profile.leakage.is_leak and not profile.is_listed:
                    yield (
                        f"The column {qualify_column(name, profile.name)} probably leaks the label: "
                        f"{profile.leakage.describe()}. Name it in dataset.exclude, or if you will know it "
                        f"when you predict, list it with the other features in dataset.{key}."
                    )
        yield from find_split_errors(self.labels.task, self.labels.y, self.split.set_indices)


def _format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + f" and {omitted_count:,} more" * (omitted_count > 0)


def infer_schema(
    config: TableDatasetConfig, sources: Mapping[str, SourceTable], roles: ColumnRoles
) -> TableAnalysis:
    """Analyze the tables that `open_tables` returned. No held-out row affects an encoder."""
    options, is_typed = config.parse_options, roles.typed_tables is not None
    skipped_edge_count = drop_missing_endpoints(sources, roles, options)
    parsers = {name: TableParser(table, options) for name, table in sources.items()}
    tables = GraphTables.from_sources(sources, roles, options, read_times(parsers, roles))
    if not tables.edge_count:
        raise InputError("dataset.entity_columns: all cells are blank or missing, so there are no edges.")
    labels, split = _read_labels_and_split(config, parsers[roles.labelled_table], tables, roles)
    window = resolve_observation_window(config, roles, tables.has_dates, bool(config.entity_columns))
    label_delay = resolve_label_delay(config, roles, tables.has_dates)
    fit_masks = _get_fit_masks(tables, split, labels, window)
    profiles = {
        name: _create_selector(config, name, tables, split).profile_columns(
            parser, fit_masks[name], labels and _create_leakage_meter(name, tables, split, labels, window)
        )
        for name, parser in parsers.items()
    }
    features = _collect_features(profiles, roles)
    if config.shuffle_edge_features and all(
        feature.name == RELATION_FEATURE for feature in features["edges"]
    ):
        raise InputError("dataset.shuffle_edge_features: the edges have no features.")
    edge_profiles = (profile for table in roles.edge_tables for profile in profiles[table.name])
    if config.max_edge_categories and not any(profile.category_count for profile in edge_profiles):
        raise InputError("dataset.max_edge_categories has no effect: the edges have no categorical feature.")
    predicts_links, random_feature_count = isinstance(config, LinkTableConfig), 0
    if isinstance(config, LinkTableConfig):
        random_feature_count = count_random_features(config.random_features, bool(features["nodes"]))
    schema = Schema(
        reading=options,
        layout=roles,
        directed=config.directed,
        summaries=config.summaries,
        shuffle_edge_features=config.shuffle_edge_features,
        node_features=features["nodes"],
        edge_features=features["edges"],
        separators={name: parser.table.separator for name, parser in parsers.items()},
        styles={name: parser.formats.styles for name, parser in parsers.items()},
        units={name: parser.formats.units for name, parser in parsers.items()},
        has_dates=tables.has_dates,
        last_time=None if tables.edge_time is None else tables.edge_time[tables.edge_time < np.inf].max(),
        node_types=roles.node_types if is_typed else [],
        relations=[relation.name for relation in roles.relations] if is_typed else [],
        random_feature_count=random_feature_count,
        observation_window=window,
        label_features=config.label_features,
        label_delay=label_delay,
        cuts=split.cuts,
        period=_compute_period(config, tables, roles, split),
    )
    values = {name: {p.name: p.values for p in profiles[name] if p.values is not None} for name in profiles}
    join_errors = [] if config.check_join is False else tables.find_join_errors(roles)
    join_errors = [*find_id_collisions(config, tables), *join_errors]
    tables = tables.with_values(values)
    has_window_option = config.observation_window is not None
    return TableAnalysis(
        tables,
        schema,
        labels,
        split,
        profiles,
        skipped_edge_count,
        join_errors,
        predicts_links,
        has_window_option,
    )


def _collect_features(
    profiles: Mapping[str, list[ColumnProfile]], roles: ColumnRoles
) -> dict[str, list[Feature]]:
    """Return the features of all "nodes" and all "edges" tables."""
    features: dict[str, list[Feature]] = {"nodes": [], "edges": []}
    for name, table_profiles in profiles.items():
        features[get_table_kind(name)] += [
            profile.feature.model_copy(update={"name": qualify_column(name, profile.name)})
            for profile in table_profiles
            if profile.feature
        ]
    if len(names := [relation.name for relation in roles.relations]) > 1:
        features["edges"].append(Feature(name=RELATION_FEATURE, kind="category", categories=names))
    return features


def _read_labels_and_split(
    config: TableDatasetConfig, parser: TableParser, tables: GraphTables, roles: ColumnRoles
) -> tuple[Labels | None, SplitAssignment]:
    """Return one label and one set index for each edge, or for each node, of any relation or type."""
    row_count = len(tables.scored_mask)

    def pad_split(split: SplitAssignment) -> SplitAssignment:
        return replace(split, set_indices=pad_rows(split.set_indices, row_count, -1))

    if isinstance(config, LinkTableConfig):
        return None, pad_split(config.split_edges(parser, tables, roles))
    if not roles.labels:
        return None, SplitAssignment(np.zeros(row_count, np.int64), "", "")
    labels = config.read_labels(parser, roles.labels)
    items, times = SplitItems(labels.task, labels.y, config.shares), tables.get_times(roles.labelled)
    if roles.time and times is not None:
        column = parser.get_column(roles.time)
        splitter: Splitter = TimeSplitter(items, config, column, times[: len(labels.y)], tables.has_dates)
    else:
        if roles.labelled == "edges":
            edge_index = tables.edge_index[:, : len(labels.y)]
            items = replace(items, duplicates=group_edges(edge_index, labels.y, config.directed))
        splitter = create_row_splitter(config, parser, items)
    split = splitter.select_split(config.split_seed)
    return labels._replace(y=pad_rows(labels.y, row_count, labels.missing_value)), pad_split(split)


def _compute_period(
    config: TableDatasetConfig, tables: GraphTables, roles: ColumnRoles, split: SplitAssignment
) -> int:
    """Return the number of labelled-table rows for each snapshot."""
    if not split.cuts or (times := tables.get_times(roles.labelled)) is None:
        return 1
    times = times[tables.scored_mask]
    train_row_count = int((times < split.cuts[0]).sum())
    if len(times) * config.snapshots > MAX_SNAPSHOTS * max(1, train_row_count):
        raise InputError(
            f"dataset.snapshots={config.snapshots} with {train_row_count:,} of {len(times):,} rows before "
            f"the validation start makes over {MAX_SNAPSHOTS} snapshots. Decrease dataset.snapshots, or set "
            "a later dataset.val_from."
        )
    return max(1, math.ceil(train_row_count / config.snapshots))


def _create_leakage_meter(
    name: str, tables: GraphTables, split: SplitAssignment, labels: Labels, window: float | None
) -> LeakageMeter | None:
    """Return the meter for the columns of the table `name`, or None if its rows are not next to labels."""
    train_mask, rows, roles = split.set_indices == 0, tables.get_table_slice(name), tables.roles
    if name == roles.labelled_table:
        return create_row_meter(labels.y, np.flatnonzero(train_mask))
    is_node_table, edge_index = get_table_kind(name) == "nodes", tables.edge_index
    if roles.labelled == "edges":
        if not is_node_table:
            return None
        y, nodes = labels.y[train_mask], edge_index[:, train_mask]
    else:
        is_visible = train_mask[edge_index]
        if tables.node_time is not None and tables.edge_time is not None:
            is_visible &= find_visible_ends(tables, window)
        if not is_node_table:
            return create_incident_edge_meter(labels.y, edge_index[:, rows], is_visible[:, rows])
        y, nodes = labels.y[edge_index[is_visible]], edge_index[::-1][is_visible][None]
    row_count = rows.stop - rows.start
    return create_endpoint_meter(y, np.where(nodes < rows.start, row_count, nodes - rows.start), row_count)


def _get_fit_masks(
    tables: GraphTables, split: SplitAssignment, labels: Labels | None, window: float | None
) -> dict[str, Mask]:
    """Return the rows that encoders are fitted on: those not held out, and their incident edges or nodes."""
    roles, edge_index, is_scored = tables.roles, tables.edge_index, tables.scored_mask
    is_fitted, is_early_edge = split.set_indices <= 0, np.ones(tables.edge_count, bool)
    if split.cuts and tables.edge_time is not None:
        is_early_edge = tables.edge_time < split.cuts[0] + (window or 0)
    if roles.labelled == "nodes":
        is_incident = (is_fitted & is_scored)[edge_index].any(0) | ~is_scored[edge_index].any(0)
        edge_mask = is_incident & is_early_edge
        node_mask = np.where(is_scored, is_fitted, _find_endpoints(tables, edge_mask))
    else:
        edge_mask = is_fitted & is_early_edge
        node_mask = _find_endpoints(tables, np.where(is_scored, is_fitted, edge_mask)) | (labels is None)
    if split.cuts and tables.node_time is not None:
        is_context = ~is_scored if roles.labelled == "nodes" else False
        node_mask &= tables.node_time < split.cuts[0] + (window or 0) * is_context
    masks = {"nodes": node_mask, "edges": edge_mask}
    return {name: masks[get_table_kind(name)][tables.get_table_slice(name)] for name in tables.by_name}


def _find_endpoints(tables: GraphTables, edge_mask: Mask) -> Mask:
    return np.bincount(tables.edge_index[:, edge_mask].ravel(), minlength=len(tables.ids)) > 0


def _create_selector(
    config: TableDatasetConfig, name: str, tables: GraphTables, split: SplitAssignment
) -> FeatureSelector:
    def resolve_option(key: str, sources: Mapping[str, SourceTable] = tables.by_name) -> list[str]:
        """Return the columns of `table` in an option that may name columns of any of `sources`."""
        return resolve_table_columns(getattr(config, key) or [], sources, f"dataset.{key}")[name]

    roles, table, kind = tables.roles, tables.by_name[name], get_table_kind(name)
    if isinstance(table_roles := roles.tables[name], NodeTableRoles):
        fixed_roles = dict.fromkeys(table_roles.entity_types, ColumnRole.ENTITY)
        for column in fixed_roles.keys() & resolve_option("exclude"):
            raise InputError(f"The column {column} cannot be in dataset.exclude and dataset.entity_columns.")
        fixed_roles[table_roles.id or ""] = ColumnRole.ID
    else:
        fixed_roles = {table_roles.source: ColumnRole.SOURCE, table_roles.target: ColumnRole.TARGET}
    # A column of another table with the label's name is most likely a copy of it.
    default_roles = dict.fromkeys(filter(None, map(table.find_column, roles.labels)), ColumnRole.LABEL_LIKE)
    default_roles[table.find_column(roles.time or "") or ""] = ColumnRole.TIME
    if name == roles.labelled_table:
        fixed_roles |= dict.fromkeys(roles.labels, ColumnRole.LABEL)
        default_roles[split.column or ""] = ColumnRole.SPLIT
    same_kind = {other: source for other, source in tables.by_name.items() if get_table_kind(other) == kind}
    return FeatureSelector(
        fixed_roles,
        default_roles,
        None if getattr(config, key := FEATURE_OPTIONS[kind]) is None else resolve_option(key, same_kind),
        resolve_option("exclude"),
        resolve_option("categories"),
        (config.max_edge_categories if kind == "edges" else None) or MAX_CATEGORIES[kind],
    )
