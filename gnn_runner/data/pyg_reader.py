"""Instantiates a PyG dataset class, and reads its graphs and its predefined partition."""

import copy
import inspect
import pkgutil
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import torch_geometric.datasets
from hydra.utils import instantiate
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from gnn_runner.data.pyg_types import GraphTypes, convert_typed_graphs
from gnn_runner.errors import InputError, suggest_names
from gnn_runner.storage import get_data_directory

# Defaults of a `split` parameter that selects a partition. Planetoid's "public" selects masks instead.
PARTITION_DEFAULTS = ("train", "trainval", None, inspect.Parameter.empty)


class PyGSource(NamedTuple):
    """The graphs of a dataset class.

    Attributes:
        indices: The predefined partition, if any, by "train", "test" and optionally "val". These are node
            indices if there is one graph, and otherwise graph indices.
        types: The names of the graphs' `node_type` and `edge_type`. Without names, those are ignored.
    """

    graphs: list[Data]
    indices: dict[str, Tensor] | None = None
    types: GraphTypes = GraphTypes()


def read_source(source: str, arguments: Mapping[str, Any]) -> PyGSource:
    """Read all partitions of `source`, unless `arguments` selects one."""
    with _translate_errors(source), warnings.catch_warnings():
        # PyG would only warn, and return graphs that were processed with other arguments.
        warnings.filterwarnings("error", "The `pre_(transform|filter)` argument differs")
        factory = _resolve_factory(source)
        parameters = inspect.signature(factory).parameters
        defaults = {name: value.default for name, value in parameters.items() if name not in arguments}
        # With split=None, a class that has get_idx_split() loads every graph.
        is_indexed = defaults.get("split") is None and hasattr(factory, "get_idx_split")
        if defaults.get("split", "") in PARTITION_DEFAULTS and not is_indexed:
            values = {"train": ["train"], "val": ["val", "valid"], "test": ["test"]}
            return _read_partitions(source, arguments, "split", values)
        if defaults.get("train") is True:
            return _read_partitions(source, arguments, "train", {"train": [True], "test": [False]})
        dataset, graphs = _instantiate_dataset(source, arguments)
        return _create_source(graphs, _read_split_indices(dataset), f"dataset.source={source}")


def read_in_memory_source(data: Data | Iterable[Data]) -> PyGSource:
    """Read one graph, or the graphs of a dataset object, without modifying them."""
    if not isinstance(data, Data | Iterable) and not hasattr(data, "__getitem__"):
        raise InputError(f"dataset must be a PyG Data, HeteroData or dataset, not a {type(data).__name__}.")
    items = [data] if isinstance(data, BaseData) else data
    graphs = [copy.copy(item).detach().cpu() if isinstance(item, BaseData) else item for item in items]
    return _create_source(_validate_graphs(graphs, "dataset"), _read_split_indices(data), "dataset")


def _create_source(graphs: list[Any], indices: dict[str, Tensor] | None, description: str) -> PyGSource:
    converted_graphs, types = convert_typed_graphs(graphs, description)
    return PyGSource(converted_graphs, indices, types)


def _read_split_indices(dataset: Any) -> dict[str, Tensor] | None:
    if not hasattr(dataset, "get_idx_split"):
        return None
    indices = dataset.get_idx_split()
    return {"val" if key == "valid" else key: torch.as_tensor(indices[key]) for key in indices}


def read_default_partition(source: str, arguments: Mapping[str, Any]) -> PyGSource:
    """Read only the graphs that `source` returns for `arguments`, and ignore their types."""
    with _translate_errors(source):
        return PyGSource(_instantiate_dataset(source, arguments)[1])


def _read_partitions(
    source: str, arguments: Mapping[str, Any], parameter: str, values: Mapping[str, list[Any]]
) -> PyGSource:
    """Concatenate the partitions. `values` has the accepted spellings of `parameter` for each one."""
    hint = f"Set dataset.args.{parameter} to load one partition and split it at random."
    partitions: dict[str, list[Data]] = {}
    for name, spellings in values.items():
        errors = []
        for value in spellings:
            try:
                partitions[name] = _instantiate_dataset(source, {**arguments, parameter: value})[1]
                break
            except Exception as error:
                errors.append(error)
        else:
            raise InputError(
                f"dataset.source={source} cannot be loaded with {parameter}={spellings[0]!r}: "
                f"{type(errors[0]).__name__}: {errors[0]}" + f"\n{hint}" * bool(partitions)
            ) from errors[0]
        for other_name in partitions.keys() - {name}:
            if _have_equal_graphs(partitions[name], partitions[other_name]):
                raise InputError(
                    f"dataset.source={source} returns the same graphs for {other_name} and {name}. {hint}"
                )
    graphs = [graph for partition in partitions.values() for graph in partition]
    indices = torch.arange(len(graphs)).split(list(map(len, partitions.values())))
    return _create_source(graphs, dict(zip(partitions, indices, strict=True)), f"dataset.source={source}")


def _have_equal_graphs(first: list[Data], second: list[Data]) -> bool:
    def are_equal(left: Tensor | None, right: Tensor | None) -> bool:
        if left is None or right is None:
            return left is right
        return torch.equal(left.to_dense().nan_to_num(), right.to_dense().nan_to_num())

    return len(first) == len(second) and all(
        are_equal(left.get(name), right.get(name))
        for left_graph, right_graph in zip(first, second, strict=True)
        for left, right in zip(left_graph.stores, right_graph.stores, strict=False)
        for name in ("y", "edge_index", "x")
    )


def _resolve_factory(source: str) -> Callable[..., Any]:
    class_names = torch_geometric.datasets.__all__
    if "." not in source and source not in class_names:
        raise InputError(f"PyG has no dataset {source!r}. {suggest_names(source, class_names)}")
    return pkgutil.resolve_name(source if "." in source else f"torch_geometric.datasets.{source}")


def _instantiate_dataset(source: str, arguments: Mapping[str, Any]) -> tuple[Any, list[Data]]:
    """Return the dataset object and its transformed graphs."""
    factory = _resolve_factory(source)
    if "root" in inspect.signature(factory).parameters:
        arguments = {"root": str(get_data_directory() / "pyg" / factory.__name__), **arguments}
    # Generated datasets and random transforms draw from these, and every worker must get the same graphs.
    with torch.random.fork_rng(devices=[]), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        torch_geometric.seed_everything(0)
        dataset = factory(
            **{
                name: instantiate(value, _convert_="all") if isinstance(value, dict | list) else value
                for name, value in arguments.items()
            }
        )
        graphs = list(dataset)
    return dataset, _validate_graphs(graphs, f"dataset.source={source}")


def _validate_graphs(graphs: list[Any], description: str) -> list[Any]:
    # `convert_typed_graphs` validates these.
    if graphs and all(isinstance(graph, HeteroData) for graph in graphs):
        return graphs
    if not graphs or not all(isinstance(graph, Data) for graph in graphs):
        raise InputError(f"{description} is empty, or its items are neither all Data nor all HeteroData.")
    # Link prediction needs no labels.
    if len(graphs) == 1 and graphs[0].y is None and graphs[0].edge_index is not None:
        graphs[0].y = torch.full((graphs[0].num_nodes,), torch.nan)
    for name in ("edge_index", "y"):
        if not all(isinstance(getattr(graph, name), Tensor) for graph in graphs):
            raise InputError(f"{description} has no {name}.")
    for graph in graphs:
        graph.y = torch.atleast_1d(graph.y)
    return graphs


@contextmanager
def _translate_errors(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"dataset.source={source} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
