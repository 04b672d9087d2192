"""Label columns whose first reading would be wrong."""

import numpy as np
import pytest

from gnn_runner.data.tables.load import load_table
from gnn_runner.errors import InputError
from tests.table_fixtures import write_payment_tables

NAN = np.nan


@pytest.fixture
def load_labels(tmp_path):
    def load(values, extra_columns=lambda index: {}, **options):
        nodes = [{"id": i, "label": values[i % len(values)], **extra_columns(i)} for i in range(120)]
        edges = [{"source": i, "target": (i + 1) % 120} for i in range(120)]
        return load_table(**write_payment_tables(tmp_path, nodes, edges), **options)

    return load


@pytest.mark.parametrize(
    ("values", "options", "classes", "expected"),
    [
        (["unknown", "unknown", "1", "2"], {"positive": "1"}, ("1",), [NAN, NAN, 1, 0]),
        (["ok", "bad", "Unknown", "ok"], {}, ("bad",), [0, 1, NAN, 0]),
        (["ok", "bad", "pending", "ok"], {"na_values": "Pending"}, ("bad",), [0, 1, NAN, 0]),
        (["0", "1", "-1"], {"na_values": "-1"}, ("1",), [0, 1, NAN]),
        (["a", "b", "c", "null"], {}, ("a", "b", "c"), [0, 1, 2, -1]),
        (["a", "b", "unknown"], {"na_values": "[]"}, ("a", "b", "unknown"), [0, 1, 2]),
        (["mild", "none", "severe"], {"task": "multiclass"}, ("mild", "none", "severe"), [0, 1, 2]),
        (["+", "+", "-"], {}, ("+",), [1, 1, 0]),
        (["active", "active", "inactive"], {}, ("active",), [1, 1, 0]),
        (["binder", "binder", "non-binder"], {}, ("binder",), [1, 1, 0]),
        (["valid", "valid", "invalid"], {}, ("invalid",), [0, 0, 1]),
        (["Food; drink", "Energy", "Media"], {}, ("Energy", "Food; drink", "Media"), [1, 0, 2]),
        (["Y", "", ""], {"blank_label": "negative"}, ("Y",), [1, 0, 0]),
        (["fraud", "", "unknown"], {"blank_label": "negative"}, ("fraud",), [1, 0, NAN]),
        (["1", "", "0"], {"blank_label": "negative"}, ("1",), [1, 0, 0]),
        (["5", ">1000", "<1", ">30", "250", ">=100"], {"positive": "<100"}, ("<100",), [1, 0, 1, NAN, 0, 0]),
        (["<=50", ">50", "<=50"], {}, (">50",), [0, 1, 0]),
    ],
)
def test_label_values(load_labels, values, options, classes, expected):
    dataset = load_labels(values, **options)
    assert dataset.classes == classes
    np.testing.assert_array_equal(dataset.graphs[0].y[: len(values)].flatten(), expected)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([f"Node {i}" for i in range(120)], {}, "holds names and not classes.*dataset.label"),
        ([">30", ">30", ">30", "<1", "8"], {}, "row 2.*censored measurement.*dataset.positive"),
        (["1.5", "2.5", "7", ">30"], {"task": "regression"}, "row 5.*censored measurement"),
        (["Y", ""], {}, "dataset.blank_label=negative"),
        (["a", "b", "c", "NA"], {}, "row 5.*dataset.na_values=NA"),
        (["Food; drink", "Food", "Media"], {}, "may be one class or a list.*dataset.task"),
        (["a", "b", "c", ""], {"blank_label": "negative"}, "is for a binary label"),
    ],
)
def test_ambiguous_label_stops(load_labels, values, options, message):
    with pytest.raises(InputError, match=message):
        load_labels(values, **options)


def test_blank_negatives_are_suggested_beside_positive(load_labels):
    assert "dataset.blank_label=negative" in load_labels(["Y", ""], positive="Y").validation_errors[0]


def test_label_in_mixed_units_stops(load_labels):
    def add_measurement(units):
        return lambda index: {"Standard Value": index / 4, "Standard Units": units[index % len(units)]}

    assert load_labels([""], add_measurement(["nM"]), label="Standard Value").task == "regression"
    with pytest.raises(InputError, match="Standard Units has both nM and uM"):
        load_labels([""], add_measurement(["nM", "uM"]), label="Standard Value")


def test_na_values_apply_to_features(load_labels):
    def load_features(marker, **options):
        def add_features(i):
            return {"age": marker if i % 7 == 0 else i % 50, "plan": [marker, "", "a", "b", "b"][i % 5]}

        return load_labels(["0", "1"], add_features, **options).graphs[0].x

    assert load_features("-999", na_values="-999").equal(load_features(""))
