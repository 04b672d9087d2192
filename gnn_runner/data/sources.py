"""Calls a dataset's loader, and records it in a saved model so that prediction can call it again.

A built-in loader is the function `load_NAME` of the module `gnn_runner.data.NAME`. Saved models store NAME,
so it never changes.
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from gnn_runner.data.dataset import Dataset
from gnn_runner.data.label_features.node_datasets import add_label_features
from gnn_runner.data.links import convert_to_links, pop_link_options
from gnn_runner.data.resplit import resplit_dataset
from gnn_runner.errors import InputError

TABLE_LOADER = "gnn_runner.data.tables.load.load_table"
PYG_LOADER = "gnn_runner.data.pyg_source.load_pyg"
# Every dataset accepts these options, whether or not its loader has such a parameter.
COMMON_OPTIONS = ("shuffle_edge_features", "split", "folds", "split_seed", "label_features")

_IRREGULAR_TARGETS = {"table": TABLE_LOADER, "pyg": PYG_LOADER}
_LEGACY_PYG_LOADER = "gnn_runner.data.pyg_source.load_legacy_pyg"


def call_loader(loader: Callable[..., Any], arguments: Mapping[str, Any]) -> Dataset:
    """Return the dataset that `loader` builds from `arguments`, with `COMMON_OPTIONS` applied.

    A loader that declares the parameter `shuffle_edge_features` shuffles them itself, as that of tables must
    before it aggregates them. Likewise, the dataset of a loader that does not take `split` is split again,
    and label features are added for a loader that does not take `label_features`.
    """
    arguments = dict(arguments)
    parameters = inspect.signature(loader).parameters
    is_declared = "shuffle_edge_features" in parameters
    should_shuffle = not is_declared and arguments.pop("shuffle_edge_features", False)
    should_add_labels = _pop_label_option(arguments, parameters)
    link_options = pop_link_options(loader, arguments)
    split_options = _pop_split_options(arguments, parameters)
    dataset = loader(**arguments)
    if not isinstance(dataset, Dataset):
        raise InputError(f"dataset._target_ must return a Dataset, not a {type(dataset).__name__}.")
    dataset = resplit_dataset(dataset, **split_options)
    if link_options:
        dataset = convert_to_links(dataset, link_options)
    if should_shuffle and not dataset.num_edge_features:
        raise InputError("dataset.shuffle_edge_features: the edges have no features.")
    dataset = dataset.with_shuffled_edge_features() if should_shuffle else dataset
    return add_label_features(dataset) if should_add_labels else dataset


def _accepts_any_option(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())


def _pop_label_option(arguments: dict[str, Any], parameters: Mapping[str, inspect.Parameter]) -> bool:
    """Remove `label_features` from `arguments` and return it, unless the loader takes that option."""
    if "label_features" in parameters or _accepts_any_option(parameters):
        return False
    value = arguments.pop("label_features", False)
    if not isinstance(value, bool):
        raise InputError(f"dataset.label_features must be true or false, not {value!r}.")
    return value


def _pop_split_options(
    arguments: dict[str, Any], parameters: Mapping[str, inspect.Parameter]
) -> dict[str, Any]:
    """Remove the split options that are not in `parameters` from `arguments`, for `resplit_dataset`."""
    if _accepts_any_option(parameters):
        return {}
    names = [name for name in ("split", "folds", "split_seed") if name not in parameters]
    options = {name: value for name in names if (value := arguments.pop(name, None)) is not None}
    if "split" in parameters and options:
        raise InputError(f"dataset.{next(iter(options))} has no effect: the loader has no such parameter.")
    if "split" in options:
        return {"split_seed": arguments.get("split_seed"), **options}
    if "split_seed" in options:
        raise InputError("dataset.split_seed has no effect without dataset.split: the dataset has one split.")
    return options


def build_loader_record(target: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `dataset` entry of `model.json`, without its fingerprint, for the import path `target`."""
    candidates = [*_IRREGULAR_TARGETS, target.rpartition(".load_")[2]]
    name = next((name for name in candidates if _find_built_in_target(name) == target), target)
    record = {"name": name, "arguments": dict(arguments)}
    # A record of dataset=pyg without a version needs `load_legacy_pyg`.
    return {**record, "version": 2} if target == PYG_LOADER else record


def load_recorded_dataset(record: Mapping[str, Any], trust_code: bool) -> Dataset:
    """Load the dataset of a record from `build_loader_record`. Custom and PyG loaders need `trust_code`."""
    name, arguments = record["name"], record["arguments"]
    target = _find_built_in_target(name)
    # PyG's datasets download and unpickle files, at a path that the run directory would choose.
    if target in (None, PYG_LOADER) and not trust_code:
        raise InputError(
            f"Loading this run's dataset runs {arguments.get('source', name)}. "
            "Set trust_code=true if you trust the run directory."
        )
    if target == PYG_LOADER and "version" not in record:
        target = _LEGACY_PYG_LOADER
    return call_loader(pkgutil.resolve_name(target or name), arguments)


def _find_built_in_target(name: str) -> str | None:
    if name.isidentifier() and find_spec(module_name := f"gnn_runner.data.{name}"):
        has_loader = hasattr(pkgutil.resolve_name(module_name), f"load_{name}")
        return f"{module_name}.load_{name}" if has_loader else None
    return _IRREGULAR_TARGETS.get(name)
