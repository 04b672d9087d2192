import json
import re
import sys
from pathlib import Path

import pytest

from gnn_runner.nn import get_encoder
from gnn_runner.training.saved_model import load_model
from tests.commands import list_run_directories, read_results, write_custom_model
from tests.table_fixtures import ON_EDGES, make_payment_tables, write_payment_tables

SMALL_GRAPH = "dataset=generated", "dataset.num_nodes=100", "dataset.num_edges=400"
CUSTOM_LAYER = "model=pyg", "model.conv=my_layer.MyConv", *SMALL_GRAPH, "trainer.max_epochs=2"


@pytest.fixture
def layer_file(tmp_path):
    """Write the layer of docs/custom-models.md to the working directory."""
    page = (Path(__file__).parents[2] / "docs/custom-models.md").read_text()
    path = tmp_path / "my_layer.py"
    path.write_text(re.search(r"`my_layer.py`.*?```python\n(.*?)```", page, re.DOTALL)[1])
    yield path
    sys.modules.pop("my_layer", None)


def test_sampled_run_is_archived_and_requires_trust_code(gnn_run, layer_file, tmp_path):
    result = gnn_run(*CUSTOM_LAYER, "trainer=sampled", "model.norm=layer", "model.args.scale=0.5")
    assert result.status == 0, result
    (directory,) = list_run_directories(tmp_path)
    assert (directory / "code/my_layer.py").read_text() == layer_file.read_text()
    layer_file.unlink()
    result = gnn_run("predict", "run=outputs")
    assert result.status == 2 and "trust_code" in result.err
    assert gnn_run("predict", "run=outputs", "trust_code=true").status == 0


def test_built_in_network_name_does_not_import_conv(gnn_run, tmp_path):
    gnn_run("model=pyg", *SMALL_GRAPH, "trainer.max_epochs=1")
    (tmp_path / "marker_layer.py").write_text("open('imported', 'w').close()")
    path = list_run_directories(tmp_path)[0] / "model.json"
    metadata = json.loads(path.read_text())
    metadata["arguments"]["conv"] = "marker_layer.Conv"
    path.write_text(json.dumps(metadata))
    assert gnn_run("predict", "run=outputs").status == 2
    assert not (tmp_path / "imported").exists()


def test_edited_layer_creates_new_run(gnn_run, layer_file, tmp_path):
    gnn_run(*CUSTOM_LAYER)
    # The edit changes the signature from which PyG generates `propagate`.
    layer_file.write_text(layer_file.read_text().replace("x_i, x_j", "x_j").replace("x_j - x_i", "x_j"))
    result = gnn_run(*CUSTOM_LAYER)
    assert result.status == 0, result
    assert len({result["val"]["loss"] for result in read_results(tmp_path)}) == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class MyConv", "class OtherConv", "cannot be imported: my_layer has no attribute MyConv"),
        ("class MyConv", "MyConv = 1\nclass OtherConv", "is not a subclass of torch.nn.Module"),
        ("self.root(x) +", "self.root(y) +", r"NameError.*my_layer\.py, line 13"),
        ("return self.root", "return [], self.root", r"shape \[nodes, channels\], but returned list"),
        ("in_channels, out_channels, scale", "inputs, outputs, scale", "parameters named in_channels"),
    ],
)
def test_invalid_layer_reports_cause(gnn_run, layer_file, old, new, message):
    layer_file.write_text(layer_file.read_text().replace(old, new))
    result = gnn_run(*CUSTOM_LAYER)
    assert result.status == 2 and re.search(message, result.err), result


AUXILIARY_MODEL = """
import torch
class Model(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
        self.offset = torch.nn.Parameter(torch.zeros(1))
    def forward(self, x, edge_index):
        return super().forward(x), (self.offset - 1) ** 2
"""


@pytest.mark.parametrize(
    "dataset",
    [SMALL_GRAPH, ON_EDGES, ("dataset=pyg", "dataset.source=FakeDataset", "dataset.args.num_graphs=30")],
)
def test_auxiliary_loss_is_optimized_under_each_head(gnn_run, tmp_path, dataset):
    write_payment_tables(tmp_path, *make_payment_tables())
    model = write_custom_model(tmp_path, "auxiliary_model", AUXILIARY_MODEL)
    result = gnn_run(*model, *dataset, "trainer.max_epochs=2")
    assert result.status == 0, result
    assert get_encoder(load_model(list_run_directories(tmp_path)[0], trust_code=True)).module.offset > 0
