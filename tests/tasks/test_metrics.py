import pytest
import torch
from sklearn import metrics

from gnn_runner.tasks.metrics import (
    compute_average_precision,
    compute_precision_at_k,
    compute_recall_at_k,
    compute_roc_auc,
    find_best_threshold,
)


@pytest.mark.parametrize("distinct_count", [1, 4, 1000])
def test_ranking_metrics_match_sklearn_with_ties(distinct_count):
    labels = (torch.rand(300) < 0.1).float()
    scores = (
        (torch.rand(300) + 0.3 * labels) / 1.4 * distinct_count
    ).floor().double() / distinct_count + 1e-3
    assert compute_average_precision(scores, labels) == pytest.approx(
        metrics.average_precision_score(labels, scores)
    )
    assert compute_roc_auc(scores, labels) == pytest.approx(metrics.roc_auc_score(labels, scores))
    best = max(metrics.f1_score(labels, scores >= threshold) for threshold in scores.unique())
    assert metrics.f1_score(labels, scores >= find_best_threshold(scores, labels)) == best


def test_recall_at_k_divides_by_positive_count():
    scores, labels = torch.tensor([0.9, 0.8, 0.5, 0.5, 0.1]), torch.tensor([1.0, 0, 1, 0, 1])
    recalls = [compute_recall_at_k(scores, labels, k) for k in (1, None, 4, 9)]
    assert recalls == pytest.approx([1 / 3, 1.5 / 3, 2 / 3, 1])


def test_precision_at_k_averages_over_ties():
    scores, labels = torch.tensor([0.9, 0.5, 0.5, 0.5, 0.5, 0.1]), torch.tensor([1.0, 1, 0, 0, 0, 1])
    assert [compute_precision_at_k(scores, labels, k) for k in (1, 3, 6)] == [1, 0.5, 0.5]
