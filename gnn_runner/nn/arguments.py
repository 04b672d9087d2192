"""Types of the encoders' arguments, which are validated on construction."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.ops.activation import Activation
from gnn_runner.validation import validate_arguments

Count = Annotated[int, Field(ge=1)]
StepCount = Annotated[int, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
EdgeFeatureOption = bool | Literal["auto"]
Norm = Literal["none", "layer", "batch"]

MAX_INPUT_BINS = 4096


class StackOptions(BaseModel):
    """Hold the options of `build_stack`. `configs/model/shared/stack.yaml` has the same keys.

    Attributes:
        activation: The nonlinearity after each hidden layer. None for no nonlinearity.
        residual: What is added to a hidden convolution's output. True: its input, through a linear map only
            if the widths differ. "linear": always a linear map of its input. "initial": the first hidden
            layer's output, through a linear map only if the widths differ.
        norm: The normalization in each hidden convolution's block.
        pre_norm: Normalize the convolution's input instead of its output, and add the residual last.
        feed_forward: Replace the activation by a two-layer perceptron.
        hidden_dropout: The rate on each hidden layer's output.
        input_projection: Start with a linear layer, followed by the activation unless this is "linear".
        input_bins: If positive, the number of bins of a piecewise-linear input projection.
        output_projection: End with a linear layer, so that every convolution is a hidden layer.
        jumping_knowledge: How the outputs of all convolutions are combined. It implies `output_projection`.
    """

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True)

    activation: Activation | None = "relu"
    residual: Literal[False, True, "linear", "initial"] = False
    norm: Norm = "none"
    pre_norm: bool = False
    feed_forward: bool = False
    hidden_dropout: DropoutRate = 0.0
    input_projection: Literal[False, True, "linear"] = False
    input_bins: Annotated[int, Field(ge=0, le=MAX_INPUT_BINS)] = 0
    output_projection: bool = False
    jumping_knowledge: Literal["none", "cat", "max", "sum"] = "none"

    @property
    def has_output_projection(self) -> bool:
        """Whether the output layer is linear and not a convolution."""
        return self.output_projection or self.jumping_knowledge != "none"

    @property
    def has_blocks(self) -> bool:
        """Whether more than the activation and dropout follow a hidden convolution."""
        return bool(self.residual) or self.norm != "none" or self.feed_forward

    def expand_hidden_option[T](self, name: str, value: T | list[T], layer_count: int) -> list[T]:
        """Return one value of `model.<name>` for each hidden one among `layer_count` convolutions."""
        hidden_count = layer_count - (not self.has_output_projection)
        if not isinstance(value, list):
            return [value] * hidden_count
        if len(value) != hidden_count:
            raise InputError(
                f"model.{name} lists {format_count(len(value), 'value')}, but model.layers={layer_count} has "
                f"{format_count(hidden_count, 'hidden layer')}. "
                "Specify one value per hidden layer, or a single value for all."
            )
        return value


def accept_stack_options(**defaults: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Validate a constructor's arguments, and expose the fields of its `options` as keyword arguments.

    Args:
        defaults: The fields of `StackOptions` for which the model has another default.
    """
    fields = StackOptions.model_fields

    def decorate(constructor: Callable[..., None]) -> Callable[..., None]:
        validated_constructor, signature = validate_arguments(constructor), inspect.signature(constructor)

        @wraps(constructor)
        def construct(*args: Any, **kwargs: Any) -> None:
            values = {name: kwargs.pop(name) for name in fields if name in kwargs}
            validated_constructor(*args, **kwargs, options=StackOptions(**defaults | values))

        parameters = [parameter for name, parameter in signature.parameters.items() if name != "options"]
        parameters += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=defaults.get(name, field.default))
            for name, field in fields.items()
        ]
        construct.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return construct

    return decorate


def select_edge_dim(edge_features: EdgeFeatureOption, edge_dim: int | None) -> int | None:
    """Return the number of edge features that a model reads, given the dataset's `edge_dim`."""
    if edge_features is True and not edge_dim:
        raise InputError("model.edge_features=true, but the dataset has no edge features.")
    return edge_dim if edge_features else None
