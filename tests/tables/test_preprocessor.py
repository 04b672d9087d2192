"""Training and prediction build the same graphs from the same tables."""

import numpy as np
import pytest
import torch

from gnn_runner.data.tables.config import TableDatasetConfig
from gnn_runner.data.tables.load import load_table
from gnn_runner.data.tables.preprocessor import Preprocessor
from gnn_runner.data.tables.role_inference import open_tables
from gnn_runner.data.tables.schema import ParseOptions, Schema
from gnn_runner.data.tables.source import open_database
from gnn_runner.data.tables.table_parser import TableParser
from gnn_runner.errors import InputError
from tests.table_fixtures import make_payment_tables, write_csv, write_payment_tables


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("label", [{"label": "risky"}, {"edge_label": "disputed"}])
def test_saved_schema_reproduces_training_graphs(tmp_path, label, time):
    options = write_payment_tables(tmp_path, *make_payment_tables()) | label | {"time": time}
    dataset = load_table(**options)
    preprocessor = Preprocessor(Schema.model_validate(dataset.preprocessing["table"]))
    with open_database() as connection:
        nodes, edges = open_tables(TableDatasetConfig(**options), connection)[0].values()
        parsed = {"nodes": preprocessor.parse("nodes", nodes), "edges": preprocessor.parse("edges", edges)}
        required_rows = np.ones(len(nodes if "label" in label else edges), bool)
        snapshots = list(preprocessor.transform(preprocessor.join(parsed), required_rows))
    for snapshot, expected in zip(snapshots, dataset.graphs, strict=True):
        for key in ("x", "edge_index", "edge_attr", "ends", "row_attr"):
            assert torch.equal(snapshot.graph[key], expected[key]), key


def test_parsers_of_one_table_are_independent(tmp_path):
    rows = [{"source": 1, "target": 2, "amount": amount} for amount in ("1,234", "5")]
    with open_database() as connection:
        config = TableDatasetConfig(edges=write_csv(tmp_path / "e.csv", rows))
        table = open_tables(config, connection)[0]["edges"]
        parser = TableParser(table, ParseOptions(decimal="comma"))
        assert parser.get_column("amount").parse("number").tolist() == [1.234, 5]
        assert parser.formats.styles == {"amount": "comma"}
        with pytest.raises(InputError, match="decimal or a thousands mark"):
            TableParser(table, ParseOptions()).get_column("amount").parse("number")
