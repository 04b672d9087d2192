"""`dataset.observation_window`: the time at which a node is scored, and the checks on it."""

from collections.abc import Iterator

import numpy as np

from gnn_runner.data.tables.config import TableDatasetConfig
from gnn_runner.data.tables.durations import format_duration, parse_duration
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.parsers import Mask, Numbers
from gnn_runner.data.tables.schema import ColumnRoles, Schema
from gnn_runner.data.tables.splitting import format_time
from gnn_runner.formatting import format_count

# Without a window, at least this fraction of the labelled nodes that have edges needs one before its time.
MIN_HISTORY_FRACTION = 0.1


def resolve_observation_window(
    config: TableDatasetConfig, roles: ColumnRoles, has_dates: bool, has_entities: bool = False
) -> float | None:
    """Return `Schema.observation_window`, which defaults to 0 if the nodes have entity columns."""
    if not roles.time or roles.labelled != "nodes":
        reason = "without labels on nodes" if roles.time else "without dataset.time"
        config.validate_unused(("observation_window",), reason)
        return None
    if config.observation_window is None:
        return 0.0 if has_entities else None
    return parse_duration("observation_window", config.observation_window, has_dates)


def compute_scoring_times(tables: GraphTables, schema: Schema) -> Numbers | None:
    """Return the time plus the window of each node, or of each edge for edge labels. None without times."""
    times = tables.get_times(schema.layout.labelled)
    return None if times is None else times + (schema.observation_window or 0)


def find_visible_ends(tables: GraphTables, window: float | None) -> Mask:
    """Return `[2, edges]`, whether each end of each edge can be scored from that edge. Requires times."""
    assert tables.node_time is not None and tables.edge_time is not None
    end_times = tables.node_time[tables.edge_index]
    return tables.edge_time < end_times if window is None else tables.edge_time <= end_times + window


def describe_windows(tables: GraphTables, schema: Schema, node_mask: Mask) -> Iterator[str]:
    """Yield the notes on the observation windows of the nodes in `node_mask`."""
    window = schema.observation_window
    if window is None or tables.node_time is None or tables.edge_time is None:
        return
    duration = format_duration(window, schema.has_dates)
    yield (
        f"Each node is scored {f'{duration} after' if window else 'at'} the time in its column "
        f"{schema.layout.time}, from the rows up to and including then."
    )
    times = tables.node_time[: len(node_mask)][node_mask]
    times = times[np.isfinite(times)]
    end_time = np.append(tables.edge_time[np.isfinite(tables.edge_time)], times).max(initial=-np.inf)
    if node_count := int((times + window > end_time).sum()):
        yield (
            f"The observation window of {format_count(node_count, 'node')} extends past the end of the data "
            f"at {format_time(end_time, schema.has_dates)}, so later rows can still change those scores."
        )


def find_window_errors(tables: GraphTables, schema: Schema, node_mask: Mask) -> Iterator[str]:
    """Yield an error if the default window hides the edge tables from nearly all nodes in `node_mask`."""
    if tables.node_time is None or tables.edge_time is None or schema.layout.labelled != "nodes":
        return
    # The edges of entity columns come last, and their rows always see them.
    edge_count = sum(len(tables.by_name[table.name]) for table in schema.layout.edge_tables)
    edge_index = tables.edge_index[:, :edge_count]
    is_visible = find_visible_ends(tables, schema.observation_window)[:, :edge_count]
    connected_count, history_count = (
        np.count_nonzero(np.bincount(ends, minlength=len(node_mask))[node_mask])
        for ends in (edge_index.ravel(), edge_index[is_visible])
    )
    if history_count < MIN_HISTORY_FRACTION * connected_count:
        yield (
            f"Of the {connected_count:,} labelled nodes with edges, {history_count:,} have one before "
            f"their own time, so the others would be scored without their edges. Set "
            f"dataset.observation_window={'3d' if schema.has_dates else '3'}, for example, to score each "
            f"node that much later, or dataset.observation_window=0 to score it at that time."
        )
