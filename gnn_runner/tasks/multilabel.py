"""Classification in which a row has any subset of the labels."""

from typing import final

from torch import Tensor

from gnn_runner.tasks.classification import SigmoidTask, compute_prior_logits


@final
class MultilabelTask(SigmoidTask):
    """Scores by micro-averaged F1 at probability 0.5."""

    default_metric = "micro_f1"
    label_kind = "count"

    @classmethod
    def compute_output_transform(cls, train_y: Tensor, level: str) -> dict[str, list[float]]:
        return {"shift": compute_prior_logits(train_y)} if level == "row" else {}
