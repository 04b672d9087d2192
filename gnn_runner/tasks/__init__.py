"""Prediction tasks: the label format, loss, metrics and output columns of each kind of label.

To add a task, subclass `Task` in a new module of this package and register its name here.
"""

from typing import Literal

from gnn_runner.tasks.base import Task, TaskOptions
from gnn_runner.tasks.binary import BinaryTask
from gnn_runner.tasks.link_prediction import LinkPredictionTask
from gnn_runner.tasks.multiclass import MulticlassTask
from gnn_runner.tasks.multilabel import MultilabelTask
from gnn_runner.tasks.multitask import MultitaskTask
from gnn_runner.tasks.regression import RegressionTask

__all__ = ["TASK_CLASSES", "Task", "TaskName", "TaskOptions", "get_task_class"]

TaskName = Literal["binary", "link_prediction", "multiclass", "multilabel", "multitask", "regression"]

TASK_CLASSES: dict[TaskName, type[Task]] = {
    "binary": BinaryTask,
    "link_prediction": LinkPredictionTask,
    "multiclass": MulticlassTask,
    "multilabel": MultilabelTask,
    "multitask": MultitaskTask,
    "regression": RegressionTask,
}


def get_task_class(name: TaskName) -> type[Task]:
    """Return the `Task` subclass for `Dataset.task`, or for the key `task` of `model.json`."""
    return TASK_CLASSES[name]
