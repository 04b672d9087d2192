import numpy as np
import pytest

from gnn_runner.errors import InputError
from gnn_runner.runs.diagnostics import read_diagnostics
from gnn_runner.runs.directory import RunDirectory


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"task": "binary"}, "class"),
        ({"task": "multitask"}, "count"),
        ({"task": "regression"}, "value"),
        ({"task": "new_task", "label_kind": "count"}, "count"),
    ],
)
def test_label_kind_is_read_or_migrated(tmp_path, arrays, expected):
    directory = RunDirectory(tmp_path)
    np.savez(directory.diagnostics, classes=["a", "b"], **arrays)
    diagnostics = read_diagnostics(directory)
    assert (diagnostics.label_kind, diagnostics.class_names, diagnostics.hidden) == (
        expected,
        ["a", "b"],
        None,
    )


def test_missing_array_is_reported(tmp_path):
    directory = RunDirectory(tmp_path)
    np.savez(directory.diagnostics, task="binary")
    with pytest.raises(InputError, match=r"portrait\.npz is corrupt"):
        read_diagnostics(directory)
