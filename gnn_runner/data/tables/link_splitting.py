"""The options of link prediction on an edge table, and the split of its rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from gnn_runner.data.links import LINK_FRACTIONS, LINK_TASK, LinkOptions, RandomFeatureCount, split_pairs
from gnn_runner.data.negative_sampling import compute_pair_keys
from gnn_runner.data.splits import SplitFractions
from gnn_runner.data.splitters import SplitAssignment, SplitItems
from gnn_runner.data.tables.config import TableDatasetConfig
from gnn_runner.data.tables.graph_tables import GraphTables
from gnn_runner.data.tables.schema import ColumnRoles
from gnn_runner.data.tables.source import SourceTable
from gnn_runner.data.tables.splitting import ColumnSplitter, TimeSplitter, create_row_splitter
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError

LABEL_OPTIONS = "label", "edge_label", "positive", "blank_label", "top_k"


class LinkTableConfig(TableDatasetConfig):
    """The options of `dataset=table dataset.task=link_prediction`."""

    task: Literal["link_prediction"] = LINK_TASK  # type: ignore[assignment]
    shares: SplitFractions = Field(list(LINK_FRACTIONS))
    random_features: RandomFeatureCount = "auto"

    def find_labels(
        self, nodes: Mapping[str, SourceTable], edges: Mapping[str, SourceTable]
    ) -> tuple[str, list[str]]:
        self.validate_unused(LABEL_OPTIONS, "with dataset.task=link_prediction")
        if not edges:
            raise InputError("dataset.task=link_prediction needs dataset.edges, whose rows are the links.")
        return next(iter(edges)), []

    def split_edges(self, parser: TableParser, tables: GraphTables, roles: ColumnRoles) -> SplitAssignment:
        """Return each parsed row's set. Without a time, a pair's reverse and repeats share a set."""
        links = tables.edge_index[:, : len(parser.table)]
        items = SplitItems(LINK_TASK, np.ones((links.shape[1], 1)), self.shares, fold_count=self.folds)
        # The seed draws the negatives even if it does not affect the split.
        config = self.model_copy(update={"split_seed": 0})
        if roles.time and tables.edge_time is not None:
            column = parser.get_column(roles.time)
            times = tables.edge_time[: len(parser.table)]
            return TimeSplitter(items, config, column, times, tables.has_dates).select_split(0)
        is_column = self.split not in ("random", "kfold")
        if not (
            is_column and isinstance(splitter := create_row_splitter(config, parser, items), ColumnSplitter)
        ):
            options = LinkOptions(**self.model_dump(include=set(LinkOptions.model_fields)))
            return split_pairs(links, options)
        split = splitter.select_split(0)
        inverse = np.unique(compute_pair_keys(links), return_inverse=True)[1]
        pair_sets = np.full(inverse.max() + 1, -1)
        np.maximum.at(pair_sets, inverse, np.where(np.equal(*links), -1, split.set_indices))
        note = f"{split.note} A pair of nodes with rows in several sets is in the last of them."
        return replace(split, set_indices=pair_sets[inverse], note=note)
