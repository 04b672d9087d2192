"""The direction in which each metric improves."""

LOWER_IS_BETTER = ("rmse", "mae", "loss")
# These are stored among the scores of a binary task, but do not depend on the model.
LABEL_STATISTICS = frozenset({"base_rate", "k"})


def get_metric_direction(metric: str) -> int:
    """Return 1 if a higher value of `metric` is better, and -1 if a lower one is."""
    return -1 if metric in LOWER_IS_BETTER else 1
