"""The names under which a run's method and dataset are shown."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# The model and the dataset config of this name select a class by one of their options.
GENERIC_CONFIG_NAME = "pyg"


class DisplayNames(NamedTuple):
    """The names of a run in reports.

    Attributes:
        method: The run's `name`, or `model` if it has none.
        model: The name of the model config, or the layer's class for `model=pyg`.
        dataset: The name of the dataset config, or PyG's name for `dataset=pyg`. Link prediction adds
            ` (links)`.
    """

    method: str
    model: str
    dataset: str


def get_display_names(options: Mapping[str, Any], name: str | None = None) -> DisplayNames:
    """Return the names of the run that has `options`, by dotted key, and the label `name`."""
    model, dataset = options["model.name"], options["dataset.name"]
    if model == GENERIC_CONFIG_NAME:
        model = _get_class_name(options.get("model.conv")) or model
    if dataset == GENERIC_CONFIG_NAME:
        dataset = (
            options.get("dataset.args.name") or _get_class_name(options.get("dataset.source")) or dataset
        )
    if options.get("dataset.task") == "link_prediction":
        dataset = f"{dataset} (links)"
    return DisplayNames(name or model, model, str(dataset))


def _get_class_name(import_path: Any) -> str | None:
    return import_path.rpartition(".")[2] if isinstance(import_path, str) else None
