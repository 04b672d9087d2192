"""Construction of a convolution from the names of its parameters."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from gnn_runner.errors import InputError, suggest_names
from gnn_runner.nn.stack import LayerSpec

# The names in PyG's constructors for the number of edge features.
_EDGE_DIM_NAMES = ("edge_dim", "in_edge_channels", "dim")
_WIDTH_HINT = " Widths are passed only to parameters named in_channels, out_channels or channels."


class ConvConstructor:
    """Derive the constructor arguments of the class `conv` from a layer's shape and `user_arguments`.

    Attributes:
        name: The value of `model.conv`, for error messages.
        input_names: The parameters of the convolution's `forward`.
        changes_width: Its output width can differ from its input width.
        width_hint: For a class that receives no width, a sentence to append to an error. Otherwise empty.
    """

    def __init__(
        self, conv: str | type[nn.Module], user_arguments: Mapping[str, Any], relation_count: int = 0
    ) -> None:
        self.conv_class = _find_pyg_class(conv) if isinstance(conv, str) else conv
        self.name = conv if isinstance(conv, str) else f"{conv.__module__}.{conv.__name__}"
        self.input_names = set(_get_named_parameters(self.conv_class.forward))
        self._user_arguments, self._relation_count = user_arguments, relation_count
        self._parameters = parameters = _get_named_parameters(self.conv_class.__init__)
        self._required = [name for name, value in parameters.items() if value.default is value.empty]
        self.changes_width = "nn" in self._required or {"in_channels", "out_channels"} <= parameters.keys()
        self.width_hint = (
            "" if parameters.keys() & {"in_channels", "out_channels", "channels", "nn"} else _WIDTH_HINT
        )
        # PyG's own classes pass **kwargs to MessagePassing, where a misspelled name has no clear error.
        self._accepts_any_name = (
            not isinstance(conv, str) and inspect.getfullargspec(conv.__init__).varkw is not None
        )
        self._accepts_aggr = isinstance(conv, str) or self._accepts_any_name

    def build_arguments(self, spec: LayerSpec, hidden: int, edge_dim: int | None) -> dict[str, Any]:
        """Return the arguments for the layer `spec`. Raise `InputError` if one is unknown or missing."""
        inferred = self._infer_arguments(spec, hidden, edge_dim)
        # PyG's convolutions take `aggr`, though some only through **kwargs. `cached` would reuse one graph's
        # normalization for another.
        valid_names = {*self._parameters, *(self._user_arguments if self._accepts_any_name else ())}
        valid_names |= {"aggr"} if self._accepts_aggr else set()
        valid_names -= {*inferred, "cached", *(_EDGE_DIM_NAMES if self._reads_edge_attr else ())}
        for name in self._user_arguments.keys() - valid_names:
            raise InputError(
                f"model.args.{name} is not an option of {self.name} here. {suggest_names(name, valid_names)}"
            )
        arguments = self._get_index_arguments(spec.depth) | inferred | dict(self._user_arguments)
        missing_names = [name for name in self._required if name not in arguments]
        if self._reads_edge_attr and any(name in _EDGE_DIM_NAMES for name in missing_names):
            raise InputError(
                f"model.conv={self.name} requires edge features, but the dataset has none or "
                "model.edge_features=false."
            )
        if "num_relations" in missing_names and "edge_type" in self.input_names:
            raise InputError(f"model.conv={self.name} requires relations, but the dataset has none.")
        if missing_names:
            keys = ", ".join(f"model.args.{name}" for name in missing_names)
            raise InputError(f"model.conv={self.name} needs {keys}.{self.width_hint}")
        if isinstance(arguments.get("deg"), list):
            arguments["deg"] = torch.tensor(arguments["deg"])
        return arguments

    @property
    def _reads_edge_attr(self) -> bool:
        return "edge_attr" in self.input_names

    def _infer_arguments(self, spec: LayerSpec, hidden: int, edge_dim: int | None) -> dict[str, Any]:
        width, out_channels = spec.in_channels, spec.out_channels
        candidates: dict[str, Any] = {"in_channels": width, "out_channels": out_channels, "channels": width}
        if edge_dim:
            candidates |= dict.fromkeys(_EDGE_DIM_NAMES, edge_dim)
        if self._relation_count and "edge_type" in self.input_names:
            candidates["num_relations"] = self._relation_count
        if "nn" in self._required:
            shapes = {"EdgeConv": (2 * width, out_channels), "NNConv": (edge_dim or 1, width * out_channels)}
            mlp_in, mlp_out = shapes.get(self.conv_class.__name__, (width, out_channels))
            candidates["nn"] = nn.Sequential(nn.Linear(mlp_in, hidden), nn.ReLU(), nn.Linear(hidden, mlp_out))
        return {name: value for name, value in candidates.items() if name in self._parameters}

    def _get_index_arguments(self, depth: int) -> dict[str, int]:
        from torch_geometric.nn.conv import GCN2Conv

        # GCN2Conv rejects `layer` without `theta`.
        if issubclass(self.conv_class, GCN2Conv) and "theta" in self._parameters:
            theta = self._user_arguments.get("theta", self._parameters["theta"].default)
            if theta is None:
                return {}
        candidates = {"layer": depth + 1, "layer_index": depth}
        return {name: value for name, value in candidates.items() if name in self._parameters}


def _find_pyg_class(name: str) -> type[nn.Module]:
    from torch_geometric.nn import conv

    if name not in conv.classes:
        raise InputError(
            f"model.conv: PyG has no convolution {name!r}. Name a custom one as MODULE.CLASS. "
            f"{suggest_names(name, conv.classes)}"
        )
    return getattr(conv, name)


def _get_named_parameters(method: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    _self, *parameters = inspect.signature(method).parameters.values()
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
