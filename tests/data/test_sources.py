import pytest
import torch

from gnn_runner.data.demo import load_demo
from gnn_runner.data.sources import PYG_LOADER, TABLE_LOADER, build_loader_record, load_recorded_dataset
from gnn_runner.errors import InputError


@pytest.mark.parametrize(
    ("target", "expected_name"),
    [
        ("gnn_runner.data.linqs.load_linqs", "linqs"),
        (TABLE_LOADER, "table"),
        (PYG_LOADER, "pyg"),
        ("my_data.load_demo", "my_data.load_demo"),
    ],
)
def test_only_built_in_loaders_have_short_names(target, expected_name):
    assert build_loader_record(target, {})["name"] == expected_name


@pytest.mark.parametrize("name", ["pyg", "cache", "my_data.load", "gnn_runner.data.demo.load_demo"])
def test_other_loaders_require_trust_code(name):
    with pytest.raises(InputError, match="trust_code=true"):
        load_recorded_dataset({"name": name, "arguments": {}}, trust_code=False)


def test_recorded_dataset_has_shuffled_edge_features():
    record = build_loader_record("gnn_runner.data.demo.load_demo", {"shuffle_edge_features": True})
    actual = load_recorded_dataset(record, trust_code=False).graphs[0].edge_attr
    original = load_demo().graphs[0].edge_attr
    assert not torch.equal(actual, original)
    assert torch.equal(actual.sort(0).values, original.sort(0).values)
