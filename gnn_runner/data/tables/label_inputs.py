"""`dataset.label_features` and `dataset.label_delay` for tables: the options, and the visible labels."""

import zlib

import numpy as np

from gnn_runner.data.label_features.features import KnownLabels, LabelFeatures
from gnn_runner.data.label_features.neighborhoods import EdgeNeighborhoods, NodeNeighborhoods
from gnn_runner.data.label_features.visibility import Visibility
from gnn_runner.data.tables.config import TableDatasetConfig
from gnn_runner.data.tables.durations import format_duration, parse_duration
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.parsers import Mask
from gnn_runner.data.tables.schema import ColumnRoles, Schema
from gnn_runner.data.tables.windows import compute_scoring_times
from gnn_runner.errors import InputError

NEIGHBORHOOD_CLASSES = {"nodes": NodeNeighborhoods, "edges": EdgeNeighborhoods}


def resolve_label_delay(config: TableDatasetConfig, roles: ColumnRoles, has_dates: bool) -> float | None:
    """Validate both options, and return `Schema.label_delay`."""
    if config.label_features and not roles.labels:
        raise InputError("dataset.label_features requires dataset.label or dataset.edge_label.")
    if not (config.label_features and roles.time):
        missing_key = "time" if config.label_features else "label_features=true"
        config.validate_unused(("label_delay",), f"without dataset.{missing_key}")
        return None
    if config.label_delay is None:
        raise InputError(
            "dataset.label_features with dataset.time requires dataset.label_delay, the time from a row's "
            f"date until its label is confirmed, such as {'30d' if has_dates else '30'}. "
            "Set it to 0 only if labels are known immediately."
        )
    return parse_duration("label_delay", config.label_delay, has_dates)


def describe_label_features(schema: Schema) -> list[str]:
    """Return a note on which labels are inputs, if any are."""
    if schema.label_delay is None:
        return ["The training labels of other rows are inputs."] * schema.label_features
    delay = format_duration(compute_effective_delay(schema), schema.has_dates)
    return [
        f"A row's label is an input of the rows scored more than {delay} after the time in its column "
        f"{schema.layout.time}."
    ]


def find_usable_labels(schema: Schema, is_held_out: Mask) -> Mask:
    """Return the rows whose labels may be inputs. With a split by time, the delay alone hides labels."""
    return ~is_held_out | (schema.label_delay is not None)


def create_label_features(tables: GraphTables, schema: Schema, labels: KnownLabels) -> LabelFeatures:
    """Create the label features of all edges if they have the labels, and otherwise of all nodes."""
    neighborhoods = NEIGHBORHOOD_CLASSES[schema.layout.labelled](
        tables.edge_index,
        np.fromiter((zlib.crc32(str(node_id).encode()) for node_id in tables.qualified_ids), np.int64),
        schema.directed,
        tables.edge_type,
        schema.relations,
    )
    times, scoring_times = tables.get_times(schema.layout.labelled), compute_scoring_times(tables, schema)
    if times is None or scoring_times is None or (edge_times := tables.edge_time) is None:
        return LabelFeatures(neighborhoods, labels)
    if schema.observation_window is not None:
        # A window includes the edges at its end.
        edge_times = np.nextafter(edge_times, -np.inf)
    visibility = Visibility.from_times(scoring_times, times + compute_effective_delay(schema), edge_times)
    return LabelFeatures(neighborhoods, labels, visibility)


def compute_effective_delay(schema: Schema) -> float:
    """Return `label_delay`, or the observation window if that is longer."""
    return max(schema.label_delay or 0, schema.observation_window or 0)
