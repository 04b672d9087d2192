"""Several binary classification tasks that share one model."""

from typing import Any, final

from numpy.typing import NDArray

from gnn_runner.tasks.classification import SigmoidTask, get_missing_class_error


@final
class MultitaskTask(SigmoidTask):
    """Scores by the mean ROC AUC of the columns that have both a positive and a negative label."""

    default_metric = "roc_auc"
    label_kind = "count"

    @classmethod
    def get_split_error(cls, split_name: str, split_y: NDArray[Any], y: NDArray[Any]) -> str | None:
        return super().get_split_error(split_name, split_y, y) or get_missing_class_error(
            split_name, split_y, y
        )
