"""Aggregates of each node's edges. Normalized messages cannot see the count or magnitude of edges."""

import torch
from torch import Tensor

from gnn_runner.data.tables.features import Feature
from gnn_runner.data.tables.schema import Schema

# The intermediate values for this many rows fit in the CPU cache.
ROW_CHUNK_SIZE = 16_384


class EdgeAggregator:
    """Accumulates statistics of each node's incoming and outgoing edges, or if undirected of all its edges.

    Args:
        number_count, flag_count: The number of numeric and of binary edge columns.
    """

    def __init__(self, node_count: int, number_count: int, flag_count: int, directed: bool) -> None:
        self._number_count, self._flag_count, self._side_count = (
            number_count,
            flag_count,
            2 if directed else 1,
        )
        self.width = self._side_count * (1 + 4 * number_count + flag_count)
        # The degree, and each number's count, sum and sum of asinh, and each flag's count.
        self._sums = torch.zeros(
            node_count * self._side_count, 1 + 3 * number_count + flag_count, dtype=torch.float64
        )
        # Each number's maximum and negated minimum.
        self._maxima = torch.full((node_count * self._side_count, 2 * number_count), -torch.inf)

    def add(self, edge_index: Tensor, values: Tensor, gates: Tensor | None = None) -> None:
        """Add edges to the aggregates of their endpoints.

        Args:
            values: `[edge_count, number_count + flag_count]`, with NaN for a missing number.
            gates: `[edge_count]` ones, whose gradient measures each edge's contribution.
        """
        chunk_size = ROW_CHUNK_SIZE if gates is None else max(1, len(values))
        for start_index in range(0, len(values), chunk_size):
            chunk = slice(start_index, start_index + chunk_size)
            numbers, flags = values[chunk].split([self._number_count, self._flag_count], dim=1)
            is_present, numbers = ~numbers.isnan(), numbers.nan_to_num()
            terms = torch.cat(
                [numbers.new_ones(len(numbers), 1), is_present, numbers, numbers.asinh(), flags], 1
            )
            extremes = torch.cat([numbers, -numbers], 1)
            if gates is not None:
                terms, extremes = terms * gates[chunk, None], extremes * gates[chunk, None]
            terms, extremes = terms.double(), extremes.masked_fill(~is_present.repeat(1, 2), -torch.inf)
            for side, endpoints in enumerate(edge_index[:, chunk].flip(0)):
                node_sides = endpoints * self._side_count + side % self._side_count
                self._sums.index_add_(0, node_sides, terms)
                # The backward pass needs the earlier values, so with gates this is out of place.
                reduce = self._maxima.scatter_reduce_ if gates is None else self._maxima.scatter_reduce
                self._maxima = reduce(0, node_sides[:, None].expand_as(extremes), extremes, "amax")

    def compute_aggregates(self, nodes: slice) -> Tensor:
        """Return `[node_count, width]`: degree, each number's sum, mean and extremes, each flag's rate."""
        node_sides = slice(nodes.start * self._side_count, nodes.stop * self._side_count)
        sums, maxima = self._sums[node_sides].float(), self._maxima[node_sides]
        degree, value_count, total, asinh_total, flag_totals = sums.split(
            [1, *[self._number_count] * 3, self._flag_count], dim=1
        )
        columns = [
            degree.log1p(),
            total.asinh(),
            asinh_total / value_count.clamp(min=1),
            maxima.nan_to_num(neginf=0).asinh(),
            flag_totals / degree.clamp(min=1),
        ]
        return torch.cat(columns, 1).view(-1, self.width)


def create_aggregator(schema: Schema, node_count: int) -> EdgeAggregator:
    """Create an empty aggregator for the edge features of `schema`."""
    return EdgeAggregator(
        node_count, len(get_numeric_features(schema)), len(get_flag_channels(schema)), schema.directed
    )


def get_numeric_features(schema: Schema) -> list[Feature]:
    """Return the edge features that the aggregator treats as numbers."""
    return [feature for feature in schema.edge_features if feature.kind in ("number", "date")]


def get_flag_channels(schema: Schema) -> list[int]:
    """Return the binary columns of `edge_attr`."""
    return [channel for channels in schema.edge_categories.values() for channel in channels]
