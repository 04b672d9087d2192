"""The arguments and the return value of one forward pass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor, nn

from gnn_runner.errors import InputError
from gnn_runner.nn.projection import Features

# What a model's `forward` returns: its outputs, optionally with a scalar to add to the training loss.
ModelOutput = Tensor | tuple[Tensor, Tensor]
# The parameters of a custom `forward` that receive type indices, and what those index.
TYPE_INPUT_NAMES = {"node_type": "node types", "edge_type": "relations"}
_GRAPH_INPUT_NAMES = {"edge_attr", *TYPE_INPUT_NAMES}


@dataclass(frozen=True)
class ModelInputs:
    """Hold the arguments of a model's `forward`.

    Attributes:
        graph: PyG's `edge_index`, a prepared graph, or the blocks of a `Subgraph`.
        output_count: On a subgraph, the encoder's number of output rows. None on a full graph.
    """

    is_layerwise: ClassVar[bool] = False

    x: Features
    graph: Any
    kwargs: dict[str, Any] = field(default_factory=dict)
    output_count: int | None = None

    def call_model(self, model: nn.Module) -> Any:
        """Return the outputs of `model` on these inputs, without any auxiliary loss."""
        return self.call_with_auxiliary_loss(model)[0]

    def call_with_auxiliary_loss(self, model: nn.Module) -> tuple[Any, Tensor | None]:
        """Return the outputs of `model` on these inputs, and its scalar auxiliary loss or None."""
        return split_auxiliary_loss(model, self.call_function(model))

    def call_function(self, function: Callable[..., Any]) -> Any:
        """Return the result of `function`, which has the parameters of `forward`, on these inputs."""
        x, graph, kwargs = self.x, self.graph, self.kwargs
        if isinstance(graph, Tensor):
            # A custom model may modify its arguments in place, and later epochs and runs reuse them.
            x, graph = x.clone() if isinstance(x, Tensor) else x, graph.clone()
            kwargs = kwargs | {name: kwargs[name].clone() for name in kwargs.keys() & _GRAPH_INPUT_NAMES}
        return function(x, graph, **kwargs)


def split_auxiliary_loss(model: nn.Module, returned: Any) -> tuple[Any, Tensor | None]:
    """Split the return value of `model` into its outputs and its scalar auxiliary loss or None."""
    if not isinstance(returned, tuple) or len(returned) != 2:
        return returned, None
    outputs, loss = returned
    if loss is None:
        return outputs, None
    if not (isinstance(loss, Tensor) and loss.numel() == 1):
        actual = f"a tensor of shape {list(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise InputError(
            f"{type(model).__name__} returned a tuple, which must be (outputs, auxiliary_loss) with a scalar "
            f"tensor or None as auxiliary_loss, but its second element is {actual}."
        )
    return outputs, loss.reshape(())


def attach_auxiliary_loss(outputs: Tensor, loss: Tensor | None) -> ModelOutput:
    """Invert `split_auxiliary_loss`."""
    return outputs if loss is None else (outputs, loss)
