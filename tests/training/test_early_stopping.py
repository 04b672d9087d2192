import pytest

from gnn_runner.training.early_stopping import EarlyStopping

# (loss, metric): both improve, metric only, both (by a tie), loss only, metric by a tie, then nothing.
EPOCHS = [(0.9, 0.5), (1.0, 0.7), (0.8, 0.7), (0.6, 0.6), (0.7, 0.7), *[(0.9, 0.1)] * 5]


@pytest.mark.parametrize(
    ("watch", "keep", "count_ties", "expected_epoch_count", "expected_best_epoch"),
    [
        ("either", "both", True, 8, 3),
        ("either", "metric", True, 8, 5),
        ("either", "loss", True, 8, 4),
        ("either", "both", False, 7, 1),
        ("loss", "loss", False, 7, 4),
        ("metric", "metric", False, 5, 2),
    ],
)
def test_stop_epoch_and_best_epoch(watch, keep, count_ties, expected_epoch_count, expected_best_epoch):
    stopping, is_best = EarlyStopping(3, watch, keep, count_ties), []
    for scores in EPOCHS:
        is_best.append(stopping.update(*scores))
        if stopping.should_stop:
            break
    assert (len(is_best), stopping.best_epoch) == (expected_epoch_count, expected_best_epoch)
    assert is_best[expected_best_epoch - 1] and not any(is_best[expected_best_epoch:])


def test_lower_is_better_metric():
    stopping = EarlyStopping(3, "metric", "metric", count_ties=False, higher_is_better=False)
    assert [stopping.update(1, rmse) for rmse in (2, 1, 3)] == [True, True, False]


@pytest.mark.parametrize(
    ("higher_is_better", "threshold", "expected_pruned"),
    [(True, 0.7, False), (True, 0.8, True), (False, 0.5, False), (False, 0.0, True)],
)
def test_pruning_compares_best_metric_with_threshold(higher_is_better, threshold, expected_pruned):
    stopping = EarlyStopping(10, "loss", "loss", False, higher_is_better, pruning_thresholds={3: threshold})
    for loss, metric in EPOCHS[:2]:
        stopping.update(loss, metric)
    assert not stopping.should_stop
    stopping.update(0.5, 0.6)
    assert stopping.pruned == stopping.should_stop == expected_pruned
