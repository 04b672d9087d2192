"""Builds the report of the `inspect` subcommand."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gnn_runner.config.schema import ExperimentConfig, translate_validation_errors
from gnn_runner.data.dataset import SPLITS, Dataset
from gnn_runner.data.sources import TABLE_LOADER
from gnn_runner.data.splitters import SplitAssignment
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.labels import Labels
from gnn_runner.data.tables.load import create_table_config
from gnn_runner.data.tables.role_inference import open_tables
from gnn_runner.data.tables.schema import Schema
from gnn_runner.data.tables.schema_inference import TableAnalysis, infer_schema
from gnn_runner.data.tables.selection import UNUSED_ROLES, ColumnProfile
from gnn_runner.data.tables.source import open_database
from gnn_runner.experiments.components import load_dataset
from gnn_runner.experiments.split_seed import resolve_auto_split_seed
from gnn_runner.formatting import format_count
from gnn_runner.reports.document import Document, ReportTable
from gnn_runner.tasks import get_task_class

MAX_ROWS_SHOWN, EXAMPLE_COUNT = 60, 5
LEAKAGE_WARNING_THRESHOLD = 0.5
_LEAKAGE_MARKER = "TARGET LEAKAGE"


def build_dataset_report(experiment: ExperimentConfig) -> Document:
    """Summarize the dataset of `experiment`, including the errors that would stop training."""
    component = experiment.dataset
    if component.target != TABLE_LOADER:
        component = resolve_auto_split_seed(experiment).dataset
        return _summarize_dataset(component.name, load_dataset(component, experiment.seed))
    with translate_validation_errors("dataset"):
        config = create_table_config(component.resolve_split_seed(experiment.seed).arguments)
    with open_database() as connection:
        return _summarize_tables(infer_schema(config, *open_tables(config, connection)))


def _summarize_tables(analysis: TableAnalysis) -> Document:
    joined, labels, directed = analysis.tables, analysis.labels, analysis.schema.directed
    node_count, (sources, targets) = len(joined.ids), joined.edge_index
    tables = [
        _build_table(
            f"{table.file}: {format_count(len(table), 'row')}",
            ["column", "role", "type", "missing", "values", "explains of the label"],
            [_format_profile(profile) for profile in analysis.profiles[name]],
        )
        for name, table in joined.by_name.items()
    ]
    tables += _build_type_tables(analysis.schema, joined.node_type, joined.edge_type, joined.edge_index)
    if labels:
        is_scored = joined.scored_mask
        tables.append(_build_label_table(labels, labels.y[is_scored], analysis.split.set_indices[is_scored]))
    elif analysis.predicts_links:
        row_counts = [f"{int((analysis.split.set_indices == index).sum()):,}" for index in range(len(SPLITS))]
        tables.append(_build_table("Links", ["count", *SPLITS], [["rows", *row_counts]]))
    tables.append(_build_degree_table(sources, targets, node_count, directed))
    first_nodes, second_nodes = joined.edge_index if directed else np.sort(joined.edge_index, 0)
    pair_keys = first_nodes * node_count + second_nodes
    duplicate_count = len(sources) - sum(
        len(np.unique(pair_keys[joined.get_relation_mask(index)]))
        for index in range(len(joined.roles.relations))
    )
    summary = (
        f"{format_count(node_count, 'node')} and {format_count(len(sources), 'edge')}, of which "
        f"{duplicate_count:,} repeat a pair and {int((sources == targets).sum()):,} are self-edges."
    )
    notes = list(analysis.generate_notes())
    if labels or analysis.predicts_links:
        notes.append(_describe_split_count(analysis.split))
    notes += _describe_unmatched_ids(joined)
    return Document("gnn-run inspect", summary, tables, notes + _format_errors(list(analysis.find_errors())))


def _describe_unmatched_ids(tables: GraphTables) -> Iterator[str]:
    """Yield, for each node table that edges refer to, the ids that only it has and those that it lacks."""
    is_listed = np.arange(len(tables.ids)) < tables.listed_node_count
    for table in tables.roles.node_tables:
        is_referenced, edge_files = tables.find_references(table.node_type)
        unmatched = {tables.by_name[table.name].file: ~is_referenced, edge_files: ~is_listed}
        for file, mask in unmatched.items() if edge_files else ():
            ids = tables.qualified_ids[mask & tables.get_type_mask(table.node_type)]
            yield f"Only in {file}: {format_count(len(ids), 'id')}{_format_examples(ids)}."


def _summarize_dataset(name: str, dataset: Dataset) -> Document:
    graphs = dataset.graphs
    y = torch.cat([graph.y for graph in graphs]).numpy()
    offsets = np.cumsum([0, *(graph.num_nodes for graph in graphs)])
    edge_index = np.hstack(
        [graph.edge_index.numpy() + offset for graph, offset in zip(graphs, offsets, strict=False)]
    )
    graph_count = len(y) if dataset.level == "graph" else len(graphs)
    summary = (
        f"{name}{' (synthetic)' * dataset.synthetic}: {format_count(graph_count, 'graph')}, "
        f"{format_count(dataset.num_nodes, 'node')} with "
        f"{format_count(dataset.num_features, 'feature')}, and "
        f"{format_count(dataset.num_edges, 'directed edge')} with {dataset.num_edge_features or 0}."
    )
    node_type, edge_type = (
        torch.cat([graph[key] for graph in graphs]).numpy() if key in graphs[0] else None
        for key in ("node_type", "edge_type")
    )
    is_scored: slice | NDArray[np.bool_] = slice(None)
    if node_type is not None and dataset.labelled_type and dataset.level == "node":
        is_scored = node_type == 0
    tables = [
        *_build_type_tables(dataset, node_type, edge_type, edge_index),
        _build_label_table(dataset, y[is_scored], dataset.get_set_indices().numpy()[is_scored]),
        _build_degree_table(edge_index[0], edge_index[1], dataset.num_nodes),
    ]
    notes = [*dataset.notes, _describe_split_count(dataset), *_format_errors(dataset.validation_errors)]
    return Document("gnn-run inspect", summary, tables, notes)


def _describe_split_count(split: Dataset | SplitAssignment) -> str:
    if (count := split.split_count) == 1:
        return "There is 1 split for a given seed."
    noun = "fold" if split.is_cross_validation else "split"
    return (
        f"There are {count} {noun}s, and this is {noun} {split.split_index}. "
        f"With dataset.split_seed=seed, runs={count} uses each once."
    )


def _format_profile(profile: ColumnProfile) -> list[str]:
    feature, values = profile.feature, profile.values
    if feature is None or values is None:
        return [profile.name, "unused: " * (profile.role in UNUSED_ROLES) + profile.role, "", "", "", ""]
    missing_count = int(np.isnan(values).sum())
    if feature.kind == "category":
        missing_count = int((values == feature.categories.index("")).sum()) if "" in feature.categories else 0
        description = (
            f"{len(feature.categories)}{' and others' * feature.has_others}"
            f"{_format_examples(feature.categories, 3)}"
        )
    elif feature.kind == "date":
        description = " to ".join(
            str(np.datetime64(int(reduce(values)), "s"))[:10] for reduce in (np.nanmin, np.nanmax)
        )
    else:
        description = f"{np.nanmin(values):.6g} to {np.nanmax(values):.6g}"
    explained = ""
    if leakage := profile.leakage:
        warning = (
            f", {_LEAKAGE_MARKER}"
            if leakage.is_leak
            else ", suspiciously much" * (leakage.explained_fraction >= LEAKAGE_WARNING_THRESHOLD)
        )
        explained = f"{leakage.explained_fraction:.0%}{warning}"
    return [
        profile.name,
        profile.role,
        feature.kind,
        f"{missing_count:,}" if missing_count else "",
        description,
        explained,
    ]


def _build_label_table(
    source: Dataset | Labels, y: NDArray[Any], set_indices: NDArray[np.int64]
) -> ReportTable:
    task_class = get_task_class(source.task)
    names = task_class.get_class_names(source.classes, source.negative_class)
    y_by_split = {split: y[set_indices == index] for index, split in enumerate(SPLITS)}
    columns = [task_class.summarize_labels(split_y, len(names)) for split_y in y_by_split.values()]
    sizes = ", ".join(f"{len(split_y):,} {split}" for split, split_y in y_by_split.items())
    title = f"Labels: {sizes}, {int((set_indices < 0).sum()):,} unlabelled or in no split"
    return _build_table(title, ["label", *SPLITS], [list(row) for row in zip(names, *columns, strict=True)])


def _build_type_tables(
    source: Dataset | Schema,
    node_type: NDArray[np.int64] | None,
    edge_type: NDArray[np.int64] | None,
    edge_index: NDArray[np.int64],
) -> Iterator[ReportTable]:
    """Yield the tables of the node types and of the relations, for those that the graph has."""
    if node_type is not None and source.node_types:
        is_isolated = np.bincount(edge_index.ravel(), minlength=len(node_type)) == 0
        counts = [
            np.bincount(types, minlength=len(source.node_types))
            for types in (node_type, node_type[is_isolated])
        ]
        rows = [[name, f"{a:,}", f"{b:,}"] for name, a, b in zip(source.node_types, *counts, strict=True)]
        yield _build_table("Node types", ["type", "nodes", "without edges"], rows)
    if edge_type is None or not source.relations:
        return
    rows = []
    for index, name in enumerate(source.relations):
        edges, type_names = edge_index[:, edge_type == index], ["", ""]
        if node_type is not None and source.node_types:
            type_names = [
                ", ".join(source.node_types[i] for i in np.bincount(node_type[nodes]).nonzero()[0])
                for nodes in edges
            ]
        rows.append(
            [name, *type_names, f"{edges.shape[1]:,}", f"{np.bincount(edges[1], minlength=1).max():,}"]
        )
    yield _build_table(
        "Relations", ["relation", "source type", "target type", "edges", "largest in-degree"], rows
    )


def _build_degree_table(
    sources: NDArray[np.int64], targets: NDArray[np.int64], node_count: int, directed: bool = True
) -> ReportTable:
    """Summarize the degrees. An undirected edge that is listed once counts at both endpoints."""
    rows, sides = [], {"incoming": targets, "outgoing": sources}
    if not directed:
        sides = {"undirected": np.concatenate([targets, sources[sources != targets]])}
    for name, endpoints in sides.items():
        degree = np.bincount(endpoints, minlength=node_count)
        statistics = (degree == 0).sum(), np.median(degree), np.percentile(degree, 99), degree.max()
        rows.append([name, f"{degree.mean():,.1f}", *(f"{value:,.0f}" for value in statistics)])
    return _build_table(
        "Degrees", ["edges", "mean", "nodes with none", "median", "99th percentile", "largest"], rows
    )


def _build_table(title: str, header: list[str], rows: list[list[str]]) -> ReportTable:
    data = [{"table": title, **dict(zip(header, row, strict=True))} for row in rows]
    if len(rows) > MAX_ROWS_SHOWN:
        flagged = [row for row in rows[MAX_ROWS_SHOWN:] if _LEAKAGE_MARKER in row[-1]]
        ellipsis_row = [
            f"and {len(rows) - MAX_ROWS_SHOWN - len(flagged):,} more; to=FILE.csv has all",
            *[""] * (len(header) - 1),
        ]
        rows = [*rows[:MAX_ROWS_SHOWN], *flagged, ellipsis_row]
    return ReportTable(title, header, rows, data).drop_empty_columns()


def _format_examples(texts: Sequence[str] | NDArray[Any], limit: int = EXAMPLE_COUNT) -> str:
    return f", such as {', '.join(repr(text[:30]) for text in texts[:limit])}" if len(texts) else ""


def _format_errors(errors: Sequence[str]) -> list[str]:
    return [f"STOPS TRAINING: {error}" for error in errors]
