"""The table pipeline that training and prediction share: parse, join, encode and standardize."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gnn_runner.data.label_features.features import KnownLabels, LabelFeatures
from gnn_runner.data.tables.edge_aggregates import ROW_CHUNK_SIZE, EdgeAggregator, create_aggregator
from gnn_runner.data.tables.features import MAX_Z_SCORE
from gnn_runner.data.tables.graph_tables import GraphTables, Times, read_times
from gnn_runner.data.tables.label_inputs import create_label_features, find_usable_labels
from gnn_runner.data.tables.parsers import Mask, Numbers
from gnn_runner.data.tables.schema import Schema
from gnn_runner.data.tables.schema_inference import TableAnalysis
from gnn_runner.data.tables.snapshots import Snapshot, SnapshotBuilder, fit_window
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError


@dataclass(frozen=True, eq=False)
class ParsedTable:
    """A table with the values of its features by name, and its times if it has any."""

    table: SourceTable
    values: dict[str, Numbers]
    times: Numbers | None


class Preprocessor:
    """Converts node tables and edge tables to graphs.

    All fitted state is in `schema`, which is saved with the model. Training calls `fit` and `transform`.
    Prediction calls `Preprocessor(schema)`, `parse` for each table, `join`, `attach_labels` if
    `schema.label_features` is set, and `transform`.

    Attributes:
        label_features: The result of `attach_labels`. Its row and edge indices are those of the tables.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.label_features: LabelFeatures | None = None
        # The snapshots that `fit` began, so that `transform` does not build them again.
        self._pending: dict[GraphTables, Iterable[Snapshot]] = {}

    @classmethod
    def fit(cls, analysis: TableAnalysis) -> Self:
        """Take the column encoders from `infer_schema`, fit the edge aggregates, and attach any labels."""
        preprocessor, labels = cls._fit_aggregates(analysis), analysis.labels
        if labels and analysis.schema.label_features:
            known_labels = KnownLabels(labels.y, labels.classes)
            preprocessor.attach_labels(analysis.tables, known_labels, analysis.split.set_indices > 0)
        return preprocessor

    @classmethod
    def _fit_aggregates(cls, analysis: TableAnalysis) -> Self:
        tables = analysis.tables
        schema = fit_window(tables, analysis.schema, analysis.split.set_indices == 0)
        if not schema.summaries:
            return cls(schema)
        train_mask = torch.from_numpy(analysis.split.set_indices == 0)
        remaining, snapshots, row_count = iter(SnapshotBuilder(tables, schema)), [], int(train_mask.sum())
        while row_count:
            snapshots.append(next(remaining))
            row_count -= int(train_mask[snapshots[-1].rows].sum())
        mean, std = _compute_aggregate_statistics(snapshots, train_mask, create_aggregator(schema, 0).width)
        preprocessor = cls(schema.model_copy(update={"summary_mean": mean, "summary_deviation": std}))
        preprocessor._pending[tables] = chain(snapshots, remaining)
        return preprocessor

    def parse(self, name: str, table: SourceTable, reuse_styles: bool = True) -> ParsedTable:
        """Parse the time and the features of the table `name`, one of `schema.layout.tables`.

        Args:
            reuse_styles: Read an ambiguous cell, such as 1.234 or 01/02/24, as it was read in training.
        """
        schema = self.schema
        styles = schema.styles[name] if reuse_styles else None
        parser = TableParser(table, schema.reading, styles, schema.units.get(name))
        parsed_times = read_times({name: parser}, schema.layout)
        times = parsed_times.by_table.get(name)
        if times is not None and np.isfinite(times).any() and parsed_times.has_dates != schema.has_dates:
            kind = "dates" if schema.has_dates else "numbers"
            raise InputError(f"{table.file}: {schema.layout.time} must hold {kind}, as in training.")
        features = schema.get_features(name)
        columns = parser.iterate_columns([feature.name for feature in features])
        values = {
            feature.name: feature.parse(column) for feature, column in zip(features, columns, strict=True)
        }
        return ParsedTable(table, values, times)

    def join(self, parsed: Mapping[str, ParsedTable]) -> GraphTables:
        """Join the results of `parse`, given by table name, on their node ids."""
        schema, sources = self.schema, {name: table.table for name, table in parsed.items()}
        by_table = {name: table.times for name, table in parsed.items() if table.times is not None}
        times = Times(by_table, schema.has_dates)
        tables = GraphTables.from_sources(
            sources, schema.layout, schema.reading, times, schema.merge_float_ids
        )
        return tables.with_values({name: table.values for name, table in parsed.items()})

    def attach_labels(self, tables: GraphTables, labels: KnownLabels, is_held_out: Mask) -> None:
        """Set the labels from which `transform` computes the last columns of `row_attr`.

        Args:
            labels: One row for each edge if the edges have the labels, and otherwise for each node.
            is_held_out: The run's validation and test rows. Without a split by time, their labels are hidden.
        """
        labels = labels.select_rows(find_usable_labels(self.schema, is_held_out))
        self.label_features = create_label_features(tables, self.schema, labels)

    def transform(self, tables: GraphTables, required_rows: Mask) -> Iterator[Snapshot]:
        """Yield, in time order, the snapshots that score any of `required_rows`.

        Args:
            required_rows: A mask over the edges if they have the labels, and otherwise over the nodes.
        """
        if self.schema.label_features and not self.label_features:
            raise RuntimeError("schema.label_features is set, so attach_labels must precede transform.")
        label_columns = self.label_features.compute_all_rows() if self.label_features else None
        width = len(self.schema.summary_mean)
        pending = self._pending.pop(tables, None)
        for snapshot in pending or SnapshotBuilder(tables, self.schema).iterate_snapshots(required_rows):
            if required_rows[snapshot.rows.numpy()].any():
                for chunk in snapshot.graph.x[:, -width:].split(ROW_CHUNK_SIZE) if width else ():
                    chunk.copy_(self.standardize_aggregates(chunk))
                if label_columns is not None:
                    columns = snapshot.graph.row_attr, label_columns[snapshot.rows]
                    snapshot.graph.row_attr = torch.cat(columns, 1)
                yield snapshot

    def create_aggregator(self, node_count: int) -> EdgeAggregator:
        """Create an empty aggregator that accepts `Snapshot.edge_values`."""
        return create_aggregator(self.schema, node_count)

    def standardize_aggregates(self, aggregates: Tensor) -> Tensor:
        """Standardize and clip the `[node_count, width]` output of an `EdgeAggregator`."""
        mean, std = torch.tensor(self.schema.summary_mean), torch.tensor(self.schema.summary_deviation)
        return ((aggregates - mean) / std).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)


def _compute_aggregate_statistics(
    snapshots: Iterable[Snapshot], train_mask: Tensor, width: int
) -> tuple[list[float], list[float]]:
    """Return the mean and standard deviation of each aggregate, over the endpoints of the training rows."""
    moments = torch.zeros(3, width, dtype=torch.float64)
    for snapshot in snapshots:
        graph = snapshot.graph
        counts = snapshot.count_reads(train_mask[snapshot.rows]).double()
        for chunk, weights in zip(graph.x.split(ROW_CHUNK_SIZE), counts.split(ROW_CHUNK_SIZE), strict=True):
            if weights.any():
                values = chunk[:, -width:].double()
                moments += torch.stack([weights.sum().expand(width), weights @ values, weights @ values**2])
    mean, mean_square = moments[1:] / moments[0].clamp(min=1)
    std = (mean_square - mean**2).clamp(min=0).sqrt()
    return mean.tolist(), std.where(std > 1e-4, 1).tolist()
