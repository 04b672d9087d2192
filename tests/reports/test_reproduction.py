import pytest

from gnn_runner.reports.reproduction import decide_verdict
from gnn_runner.reports.statistics import SummaryStatistics


# With four runs and a standard deviation of 0.2, the interval is the mean ± 0.318.
@pytest.mark.parametrize(
    ("mean", "expected_for_accuracy", "expected_for_rmse"),
    [
        (0.68, "matches", "matches"),
        (-0.68, "matches", "matches"),
        (0.69, "inconclusive", "inconclusive"),
        (1.31, "inconclusive", "inconclusive"),
        (1.32, "better", "worse"),
        (-1.32, "worse", "better"),
    ],
)
def test_verdict_compares_interval_with_tolerance(mean, expected_for_accuracy, expected_for_rmse):
    difference = SummaryStatistics(mean, 0.2, 4)
    assert decide_verdict(difference, 1, "accuracy") == expected_for_accuracy
    assert decide_verdict(difference, 1, "rmse") == expected_for_rmse


@pytest.mark.parametrize("difference", [SummaryStatistics(0, 5, 4), SummaryStatistics.from_values([0])])
def test_wide_or_missing_interval_is_inconclusive(difference):
    assert decide_verdict(difference, 1, "accuracy") == "inconclusive"
