"""The interface between an encoder's node outputs and the labels of a dataset."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.nn.inputs import ModelInputs

# The `readout` section of a config as plain values, or None if there is no such section.
ReadoutOptions = Mapping[str, Any] | None
DEFAULT_ENCODER_WIDTH = 64


class Targets(Protocol):
    """Represent some rows of a graph's `y`, prepared for one head."""

    @property
    def nodes(self) -> Tensor:
        """The distinct nodes whose encoder outputs the head requires."""

    def attach_to(self, inputs: ModelInputs, device: torch.device) -> tuple[ModelInputs, Tensor | None]:
        """Add the head's arguments to the encoder's `inputs`, which cover the full graph or `nodes`.

        Returns:
            The model's inputs, and the indices of the targets among its outputs, or None for all outputs.
        """


class Head(nn.Module):
    """Map the node outputs of the encoder `network` to one prediction per row of a graph's `y`.

    The class methods configure a head from plain values. The instance methods serve the loaders.

    Attributes:
        has_readout: The head has the output layer, so the encoder's output is a hidden layer.
        pools_graphs: A prediction belongs to an entire graph and not to particular nodes.
    """

    has_readout: ClassVar[bool] = False
    pools_graphs: ClassVar[bool] = False

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    @classmethod
    def validate_options(cls, options: ReadoutOptions) -> None:
        """Raise an `InputError` if `options` has a value that does not apply to this head."""
        raise NotImplementedError

    @classmethod
    def get_encoder_width(cls, options: ReadoutOptions, class_count: int) -> int:
        """Return the encoder's `out_channels`."""
        return get_readout_width(options) if cls.has_readout else class_count

    @classmethod
    def build_fields(
        cls, options: ReadoutOptions, class_count: int, output_transform: Mapping[str, Any], graph: Data
    ) -> dict[str, Any]:
        """Return the head's fields of `model.json`, which are keyword arguments of `build_model`.

        Args:
            output_transform: The `shift` and `scale` of the outputs as lists. Either may be absent.
            graph: Any graph of the dataset. Only its shapes are read.
        """
        raise NotImplementedError

    def find_required_nodes(self, graph: Data, indices: Tensor) -> Tensor:
        """Return the distinct nodes whose encoder outputs the predictions for `graph.y[indices]` read."""
        raise NotImplementedError

    def prepare_targets(self, graph: Data, indices: Tensor) -> Targets:
        """Prepare the rows `indices` of `graph.y` for a forward pass. Not called if `pools_graphs`."""
        raise NotImplementedError

    def decode_outputs(
        self, get_outputs: Callable[[Tensor], Tensor], graph: Data, indices: Tensor, device: torch.device
    ) -> Tensor:
        """Predict `graph.y[indices]` on `device` from precomputed outputs. Not called if `pools_graphs`.

        Args:
            get_outputs: Maps some of the required nodes to their encoder outputs, on the CPU.
        """
        raise NotImplementedError

    def compute_embeddings(self, inputs: Any) -> Tensor:
        """Return the last hidden layer for the `ModelInputs` of a full graph, or for `LayerwiseInputs`.

        It has one row for each row of the model's outputs.
        """
        raise NotImplementedError


class ReadoutHead(Head):
    """Provide the output transform `out × scale + shift`, with which a regression has its label's units.

    Args:
        width: The number of output columns of `network`.
    """

    has_readout = True
    read_out: nn.Module

    def __init__(
        self, network: nn.Module, width: int, shift: Sequence[float], scale: Sequence[float]
    ) -> None:
        super().__init__(network)
        self.width = width
        self.shift, self.scale = nn.Buffer(torch.tensor(shift)), nn.Buffer(torch.tensor(scale))

    def compute_embeddings(self, inputs: Any) -> Tensor:
        # Layer-wise inference calls the output layer once per chunk of rows.
        chunks: list[Tensor] = []
        with self.read_out.register_forward_pre_hook(lambda _, arguments: chunks.append(arguments[0])):
            inputs.call_model(self)
        return torch.cat(chunks)

    def _transform_output(self, out: Tensor) -> Tensor:
        return torch.addcmul(self.shift, out, self.scale)


def get_readout_width(options: ReadoutOptions) -> int:
    """Return `readout.width`, or its default."""
    return (options or {}).get("width", DEFAULT_ENCODER_WIDTH)


def reject_option(options: ReadoutOptions, name: str, level: str) -> None:
    """Raise an `InputError` if `readout.<name>` is set."""
    if options and options.get(name):
        raise InputError(f"readout.{name} is not for a dataset with a label for each {level}.")


def validate_output(model: nn.Module, out: object, shape: tuple[int, int]) -> None:
    """Raise an `InputError` unless `out`, which `model` returned, is a tensor of `shape`."""
    if not isinstance(out, Tensor) or out.shape != shape:
        actual = list(out.shape) if isinstance(out, Tensor) else type(out).__name__
        raise InputError(
            f"{type(model).__name__} must return a tensor of shape [nodes, out_channels], "
            f"here {list(shape)}, but returned {actual}."
        )
