"""The layer stack from which every built-in encoder is built.

    [input projection] → hidden convolutions, each in a `Block` → [jumping knowledge] → output layer

The output layer is the last of the `layers` convolutions, or a linear output projection after them. A model
gets all of `StackOptions` as keyword arguments in three steps:

    class Model(Network):
        @accept_stack_options(activation="elu")
        def __init__(self, in_channels: Count, out_channels: Count, *, layers: Count = 2, hidden: Count = 16,
                     dropout: DropoutRate = 0.0, options: StackOptions) -> None:
            def create_layer(spec: LayerSpec) -> Layer:
                return GCNLayer(spec.in_channels, spec.out_channels, dropout=dropout)

            super().__init__(
                build_stack(create_layer, in_channels, out_channels, hidden, layers, options, dropout=dropout)
            )

1. Decorate the constructor with `accept_stack_options`, which also validates its arguments.
2. Pass `options` to `build_stack`, and the result to `Network` or `LayerStack`.
3. Start the model's config file with `defaults: [shared/stack@_here_, _self_]`, and set `activation` there.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.formatting import format_count
from gnn_runner.nn.arguments import StackOptions
from gnn_runner.nn.binning import BinnedLinearLayer
from gnn_runner.nn.block import Block, select_first_rows
from gnn_runner.nn.encoder import Encoder, Stage, has_batch_norm
from gnn_runner.nn.layer import LinearLayer
from gnn_runner.nn.projection import ResettableModule
from gnn_runner.ops.activation import ACTIVATIONS, Activation


class LayerSpec(NamedTuple):
    """Describe one convolution to create. `depth` is its index, and `out_channels` is per head or channel."""

    depth: int
    in_channels: int
    out_channels: int
    is_output: bool


@dataclass(frozen=True)
class Stack:
    """Hold the result of `build_stack`: projections, convolutions and `Block`s, from input to output."""

    modules: list[nn.Module]
    options: StackOptions


def _get_output_width(layer: Any, spec: LayerSpec) -> int:
    return layer.output_width


def build_stack(
    create_layer: Callable[[LayerSpec], nn.Module],
    in_channels: int,
    out_channels: int,
    hidden: int | list[int],
    layer_count: int,
    options: StackOptions,
    *,
    dropout: float = 0.0,
    head_count: int = 1,
    get_output_width: Callable[[Any, LayerSpec], int] = _get_output_width,
    create_projection: Callable[[int, int], nn.Module] | None = None,
) -> Stack:
    """Create `layer_count` convolutions and the modules that `options` adds, from input to output.

    Args:
        create_layer: Creates one convolution.
        hidden: The `out_channels` of all hidden convolutions, or of each one.
        dropout: The rate on the input of each projection.
        head_count: The first convolution's output columns per hidden unit. The input projection has as many.
        get_output_width: Returns a hidden convolution's number of output columns, over all heads or channels.
        create_projection: Creates a projection from its input and output widths, instead of `LinearLayer`.
            The model then overrides `LayerStack.apply_projection`.
    """
    _validate_options(options)
    create_projection = create_projection or partial(LinearLayer, dropout=dropout)
    hidden_widths = options.expand_hidden_option("hidden", hidden, layer_count)
    modules, width, output_widths, initial_width = [], in_channels, [], None
    if options.input_projection:
        width = initial_width = head_count * (
            next(iter(hidden), out_channels) if isinstance(hidden, list) else hidden
        )
        modules.append(
            BinnedLinearLayer(in_channels, width, options.input_bins, dropout=dropout)
            if options.input_bins
            else create_projection(in_channels, width)
        )
    for depth, hidden_width in enumerate(hidden_widths):
        spec = LayerSpec(depth, width, hidden_width, is_output=False)
        module = create_layer(spec)
        output_width = get_output_width(module, spec)
        if options.has_blocks:
            residual_width = {False: None, "initial": initial_width}.get(options.residual, width)
            is_last = depth == len(hidden_widths) - 1
            module = Block(module, width, output_width, residual_width, options, is_last=is_last)
        modules.append(module)
        output_widths.append(output_width)
        width, initial_width = output_width, initial_width or output_width
    if options.has_output_projection:
        modules.append(create_projection(_get_combined_width(output_widths, options), out_channels))
    else:
        modules.append(create_layer(LayerSpec(layer_count - 1, width, out_channels, is_output=True)))
    return Stack(modules, options)


def _validate_options(options: StackOptions) -> None:
    if options.pre_norm and options.norm == "none":
        raise InputError("model.pre_norm=true requires model.norm=layer or model.norm=batch.")
    for name in ("pre_norm", "input_bins"):
        if (value := getattr(options, name)) and not options.input_projection:
            raise InputError(f"model.{name}={str(value).lower()} requires model.input_projection=true.")


def _get_combined_width(output_widths: list[int], options: StackOptions) -> int:
    mode = options.jumping_knowledge
    if mode in ("max", "sum") and len(set(output_widths)) > 1:
        raise InputError(
            f"model.jumping_knowledge={mode} requires layers of equal width, not {output_widths}. "
            "Use model.jumping_knowledge=cat."
        )
    return sum(output_widths) if mode == "cat" else output_widths[-1]


class LayerStack[L: nn.Module](Encoder, ResettableModule):
    """Apply hidden layers and then an output layer.

    Subclasses define how one convolution is called (`apply_layer`). Everything between two convolutions is in
    `apply_hidden_layer`, which the forward pass, layer-wise inference and attention tracing all use. On a
    subgraph, residuals and jumping knowledge require that a layer's receivers are its first input rows.

    Args:
        layers: The result of `build_stack`, or the hidden layers and the output layer.
        activation: For plain `layers`, the function after each hidden one. None if they apply their own.

    Attributes:
        reads_initial_features: `apply_convolution` uses the first hidden layer's output, as in GCNII.
    """

    # What error messages call a propagation step.
    step_name: ClassVar[str] = "layer"
    reads_initial_features: ClassVar[bool] = False

    def __init__(self, layers: Stack | Iterable[L], activation: Activation | None = None) -> None:
        super().__init__()
        stack = layers if isinstance(layers, Stack) else Stack([*layers], StackOptions(activation=activation))
        self.options = options = stack.options
        self.activation = ACTIVATIONS[options.activation] if options.activation else None
        # Tuples bypass module registration and `nn.Module.__getattr__`, so they are fast to access.
        self._blocks = tuple(module if isinstance(module, Block) else None for module in stack.modules)
        self._stack: tuple[Any, ...] = tuple(
            module.conv if isinstance(module, Block) else module for module in stack.modules
        )
        self._conv_indices = range(
            bool(options.input_projection), len(self._stack) - options.has_output_projection
        )
        self._convs: tuple[L, ...] = tuple(self._stack[index] for index in self._conv_indices)
        self.register_layers(stack.modules)
        self.uses_batch_statistics = has_batch_norm(self)

    @property
    def step_count(self) -> int:
        """The number of propagation steps, each of which has its own fanout."""
        return len(self._convs)

    def register_layers(self, layers: Sequence[nn.Module]) -> None:
        """Register `layers` as submodules, which determines their `state_dict` keys."""
        self.layers = nn.ModuleList(layers)

    def get_output_layer(self) -> nn.Module:
        if len(self._stack) == 1:
            raise InputError("A model with model.layers=1 and no projection has no hidden layer.")
        return self._stack[-1]

    def apply_layer(self, layer: L, x: Any, graph: Any) -> tuple[Any, Any]:
        """Return the output of a convolution before the activation, and `graph` for the later layers."""
        raise NotImplementedError

    def apply_convolution(self, layer: L, x: Any, graph: Any, initial: Tensor | None) -> tuple[Any, Any]:
        """Call `apply_layer`. A model that sets `reads_initial_features` overrides this method instead.

        Args:
            initial: The first hidden layer's output, whose first rows are this layer's receivers. None in
                the first hidden layer itself.
        """
        return self.apply_layer(layer, x, graph)

    def apply_projection(self, layer: nn.Module, x: Any) -> Tensor:
        """Return the output of the input or the output projection."""
        return layer(x, ())

    def apply_hidden_layer(
        self,
        index: int,
        x: Any,
        graph: Any,
        initial: Tensor | None = None,
        on_convolution: Callable[[L, Any, Any], None] | None = None,
    ) -> tuple[Any, Any]:
        """Return `x` and `graph` after the hidden layer `index`. The input projection counts as one."""
        layer, block, options = self._stack[index], self._blocks[index], self.options
        activation = options.activation
        if index in self._conv_indices:
            conv_input = x if block is None else block.normalize_input(x)
            if on_convolution:
                on_convolution(layer, conv_input, graph)
            out, graph = self.apply_convolution(layer, conv_input, graph, initial)
            if block is not None:
                return block(out, initial if options.residual == "initial" else x), graph
        else:
            out = layer(x, ()) if options.input_bins else self.apply_projection(layer, x)
            activation = None if options.input_projection == "linear" else activation
        return ops.activate(out, activation, options.hidden_dropout * self.training), graph

    def apply_output_layer(self, x: Any, graph: Any) -> Tensor:
        """Return the model's output from the results of `compute_hidden`."""
        if self.options.has_output_projection:
            return self.apply_projection(self._stack[-1], x)
        return self.apply_layer(self._stack[-1], x, graph)[0]

    def compute_hidden(
        self, x: Any, graph: Any, on_convolution: Callable[[L, Any, Any], None] | None = None
    ) -> tuple[Any, Any]:
        """Return the output layer's `x` and `graph`.

        Args:
            on_convolution: Called with each hidden convolution and its `x` and `graph`.
        """
        initial, outputs, combines_outputs = None, [], self.options.jumping_knowledge != "none"
        for index in range(len(self._stack) - 1):
            x, graph = self.apply_hidden_layer(index, x, graph, initial, on_convolution)
            if index == 0 and self._keeps_initial_features:
                initial = x
            if combines_outputs and index in self._conv_indices:
                outputs.append(x)
        return self._combine_outputs(outputs) if combines_outputs else x, graph

    def build_stages(self, get_extent: Callable[[L], tuple[int, int]]) -> list[Stage]:
        """Return one stage per layer, given a function for a convolution's `step_count` and `hop_count`."""
        stages = []
        for index, layer in enumerate(self._stack[:-1]):
            extent = get_extent(layer) if index in self._conv_indices else (0, 0)
            skip_sources = (0,) if index and self._keeps_initial_features else ()
            stages.append(Stage(partial(self._compute_hidden_stage, index), *extent, skip_sources))
        if self.options.jumping_knowledge != "none":
            stages.append(Stage(self._compute_combination_stage, 0, 0, tuple(self._conv_indices[:-1])))
        extent = (0, 0) if self.options.has_output_projection else get_extent(self._stack[-1])
        return [*stages, Stage(self.apply_output_layer, *extent)]

    @property
    def _keeps_initial_features(self) -> bool:
        return self.reads_initial_features or self.options.residual == "initial"

    def _compute_hidden_stage(self, index: int, x: Any, graph: Any, initial: Tensor | None = None) -> Tensor:
        return self.apply_hidden_layer(index, x, graph, initial)[0]

    def _compute_combination_stage(self, x: Tensor, graph: Any, *earlier_outputs: Tensor) -> Tensor:
        return self._combine_outputs([*earlier_outputs, x])

    def _combine_outputs(self, outputs: list[Tensor]) -> Tensor:
        """Apply jumping knowledge to the rows that the last convolution computed."""
        outputs = [select_first_rows(out, len(outputs[-1])) for out in outputs]
        if self.options.jumping_knowledge == "cat":
            return torch.cat(outputs, dim=1)
        return reduce(torch.maximum if self.options.jumping_knowledge == "max" else torch.add, outputs)

    def expand_fanout(self, fanout: int | list[int]) -> list[int]:
        if not self.step_count:
            return []
        if isinstance(fanout, int):
            return [fanout] * self.step_count
        if len(fanout) != self.step_count:
            raise InputError(
                f"trainer.fanout lists {format_count(len(fanout), 'value')}, but {type(self).__name__} has "
                f"{format_count(self.step_count, self.step_name)}. Specify one value per {self.step_name}, "
                "or a single value for all."
            )
        return fanout
