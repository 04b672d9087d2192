import numpy as np
import pytest

from gnn_runner.reports.baseline_comparison import PairedDifference
from gnn_runner.reports.comparison import RunGroup
from gnn_runner.runs.reader import RunRecord
from tests.reports.result_factory import make_result

CORRECT, REFERENCE_CORRECT = np.random.default_rng(0).random((2, 20)) < 0.7


def make_run_group(is_correct, seed_count=5):
    """Return runs that all classify the same test rows correctly."""
    fields = {
        "test": {"accuracy": is_correct.mean()},
        "test_jackknife": [np.delete(is_correct, slice(index, None, 20)).mean() for index in range(20)],
        "level": "node",
        "splits": {"test": {"nodes": len(is_correct), "unlabelled": 0}},
    }
    return RunGroup(
        [
            RunRecord(None, "", {}, seed, "done", make_result(seed=seed, **fields))
            for seed in range(seed_count)
        ]
    )


def test_interval_includes_test_row_variance():
    difference = PairedDifference.from_groups(make_run_group(CORRECT), make_run_group(REFERENCE_CORRECT))
    row_differences = CORRECT.astype(float) - REFERENCE_CORRECT
    mean, margin = row_differences.mean(), 2.093 * row_differences.std(ddof=1) / np.sqrt(20)
    assert difference.interval == pytest.approx((mean - margin, mean + margin), abs=1e-4)
    assert difference.mean != 0 and difference.format_significance() == "noise"


@pytest.mark.parametrize(
    ("row_count", "seed_count", "expected"),
    [(9, 5, "too few test rows to tell"), (20, 1, "one seed cannot tell")],
)
def test_small_sample_has_no_interval(row_count, seed_count, expected):
    groups = (
        make_run_group(is_correct[:row_count], seed_count) for is_correct in (CORRECT, REFERENCE_CORRECT)
    )
    difference = PairedDifference.from_groups(*groups)
    assert difference.interval is None and difference.format_significance() == expected
