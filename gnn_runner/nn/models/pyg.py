"""An encoder built from any convolution with PyG's interface."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial, wraps
from typing import Any, Literal, final

import torch
from pydantic import JsonValue
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_runner import ops
from gnn_runner.errors import InputError
from gnn_runner.nn.arguments import Count, DropoutRate, StackOptions, accept_stack_options
from gnn_runner.nn.block import select_first_rows
from gnn_runner.nn.encoder import Stage
from gnn_runner.nn.inputs import ModelOutput, attach_auxiliary_loss
from gnn_runner.nn.projection import Features, count_nodes, project_features
from gnn_runner.nn.pyg.constructor import ConvConstructor
from gnn_runner.nn.pyg.receptive_field import (
    MAX_HOP_COUNT,
    ConvProbe,
    measure_receptive_field,
    use_random_weights,
    verify_receptive_field,
)
from gnn_runner.nn.pyg.subgraph import EdgeBlock, EdgeIndexGraph, ReceptiveField, pad_rows
from gnn_runner.nn.stack import LayerSpec, LayerStack, build_stack

Blocks = Sequence[EdgeBlock]


def _accept_auto_projection(constructor: Callable[..., None]) -> Callable[..., None]:
    """Make `input_projection="auto"` equivalent to omitting the argument."""

    @wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        projection = kwargs.pop("input_projection", "auto")
        if projection not in ("auto", False, True, "linear"):
            raise InputError(
                f"model.input_projection must be auto, false, true or linear, not {projection!r}."
            )
        if projection != "auto":
            kwargs["input_projection"] = projection
        constructor(*args, **kwargs)

    return construct


@final
class PyGNetwork(LayerStack[nn.Module]):
    """Stack `layers` convolutions and a linear output projection, with dropout before each.

    It also takes the fields of `StackOptions`. By default, it has an input projection only if the convolution
    cannot change the width or reads the initial features `x_0`.

    Args:
        conv: The name of a class in `torch_geometric.nn.conv`, or a class with the same interface. A name is
            never imported, because a saved model of this class loads without `trust_code`.
        args: Its arguments other than channel counts, which come from the data and `hidden`.
        edge_features: Pass it `edge_attr`. "auto" does so if the data has them and it supports them.
        relations: The names of the values of the dataset's `edge_type`. A convolution with that parameter
            gets it instead of `edge_attr`, and the argument after `edge_index` is then `edge_type`.
    """

    # A receptive field that is measured and not declared is used only where the full graph is too large.
    prunes_full_batch = False

    @_accept_auto_projection
    @accept_stack_options(activation="elu", output_projection=True)
    def __init__(
        self,
        in_channels: Count,
        out_channels: Count,
        edge_dim: Count | None = None,
        *,
        relations: list[str] | None = None,
        conv: str | type[nn.Module] = "GATv2Conv",
        args: dict[str, JsonValue] | None = None,
        layers: Count = 2,
        hidden: Count = 64,
        dropout: DropoutRate = 0.0,
        edge_features: bool | Literal["auto"] = "auto",
        options: StackOptions,
    ) -> None:
        constructor = ConvConstructor(conv, args or {}, len(relations or ()))
        self._conv_name, self._input_names = constructor.name, {"edge_index", *constructor.input_names}
        self._reads_edge_type = bool(relations) and "edge_type" in self._input_names
        self._input_names.discard("edge_attr" if self._reads_edge_type else "edge_type")
        supports_edge_attr = edge_dim is not None and "edge_attr" in self._input_names
        if edge_features is True and not supports_edge_attr:
            reason = "the dataset has none" if edge_dim is None else f"{self._conv_name} does not read them"
            if edge_dim and self._reads_edge_type:
                reason = f"{self._conv_name} gets edge_type instead"
            raise InputError(f"model.edge_features=true, but {reason}.")
        self.edge_dim = edge_dim if edge_features and supports_edge_attr else None
        if not self.edge_dim:
            self._input_names.discard("edge_attr")
        self.reads_initial_features = "x_0" in self._input_names  # type: ignore[misc]
        if self.reads_initial_features or not constructor.changes_width:
            options = _require_input_projection(options, self._conv_name)
        if self.reads_initial_features and not options.has_output_projection:
            raise InputError(
                f"model.output_projection=false, but model.conv={self._conv_name} reads x_0, "
                "which only hidden layers receive."
            )
        self.dropout, self._initial_width = dropout, hidden
        self._input_widths: list[int] = []
        self._verified_graphs: dict[tuple[int, int], bool] = {}
        self._auxiliary_losses: list[Tensor] = []
        output_widths: list[int] = []

        def create_layer(spec: LayerSpec) -> nn.Module:
            arguments = constructor.build_arguments(spec, hidden, self.edge_dim)
            with self._translate_conv_errors(args or {}, "cannot be constructed", constructor.width_hint):
                layer = constructor.conv_class(**arguments)
            inputs = "node features, edges and edge features" if self.edge_dim else "node features and edges"
            with self._translate_conv_errors(args or {}, f"does not run on {inputs}"):
                output_widths.append(self._measure_output_width(layer, spec.in_channels))
            if spec.is_output and output_widths[-1] != out_channels:
                raise InputError(
                    f"With model.output_projection=false, the last {self._conv_name} must return "
                    f"{out_channels} columns, but it returns {output_widths[-1]}."
                )
            self._input_widths.append(spec.in_channels)
            return layer

        stack = build_stack(
            create_layer,
            in_channels,
            out_channels,
            hidden,
            layers,
            options,
            get_output_width=lambda _, spec: output_widths[spec.depth],
            create_projection=nn.Linear,
        )
        super().__init__(stack)
        self.output_width = out_channels

    @property
    def accepts_sparse_inputs(self) -> bool:
        return bool(self.options.input_projection)

    def register_layers(self, layers: Sequence[nn.Module]) -> None:
        self.encoder = layers[0] if self.options.input_projection else None
        self.convs = nn.ModuleList(layers[index] for index in self._conv_indices)
        self.read_out = layers[-1] if self.options.has_output_projection else None

    def select_edge_inputs(self, graph: Data) -> Tensor | None:
        return graph.edge_type if self._reads_edge_type else graph.edge_attr

    def forward(
        self,
        x: Features,
        edge_index: Tensor | Blocks,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> ModelOutput:
        """Compute `[num_nodes, out_channels]` from PyG's inputs or from subgraph blocks.

        In training mode, the sum of any auxiliary losses of the convolutions is returned too.
        """
        if isinstance(edge_index, Tensor):
            if self._reads_edge_type and edge_attr is None:
                raise InputError("The model requires edge_type, which holds its relations.")
            edge_index = [EdgeBlock(edge_index, edge_attr, count_nodes(x), batch=batch)] * self.step_count
        self._auxiliary_losses.clear()
        outputs = self.apply_output_layer(*self.compute_hidden(x, edge_index))
        loss = torch.stack(self._auxiliary_losses).sum() if self._auxiliary_losses else None
        self._auxiliary_losses.clear()
        return attach_auxiliary_loss(outputs, loss)

    def apply_projection(self, layer: Any, x: Features) -> Tensor:
        rate = self.dropout * self.training
        if isinstance(x, Tensor):
            return layer(ops.dropout(x, rate))
        return project_features(x, layer.weight.T.contiguous(), rate) + layer.bias

    def apply_layer(self, layer: nn.Module, x: Tensor, graph: Blocks) -> tuple[Tensor, Blocks]:
        return self.apply_convolution(layer, x, graph, None)

    def apply_convolution(
        self, layer: nn.Module, x: Tensor, graph: Blocks, initial: Tensor | None
    ) -> tuple[Tensor, Blocks]:
        out, loss = self._call_conv(layer, ops.dropout(x, self.dropout * self.training), graph[0], initial)
        if loss is not None and self.training:
            self._auxiliary_losses.append(loss)
        return out, graph[1:]

    def get_sampling_error(self) -> str | None:
        if self._receptive_field:
            return None
        return (
            f"the outputs of model.conv={self._conv_name} on a subgraph of up to {MAX_HOP_COUNT} hops differ "
            "from those on the full graph"
        )

    def get_stages(self) -> list[Stage]:
        field = self._receptive_field
        return self.build_stages(lambda _: (1, field.hop_count)) if field else []

    def prepare_graph(
        self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None
    ) -> EdgeIndexGraph:
        """Return a graph that extracts the measured receptive field, if that is exact on these edges."""
        graph = EdgeIndexGraph(
            edge_index, num_nodes, edge_attr if self.edge_dim or self._reads_edge_type else None
        )
        field, key = self._receptive_field, (num_nodes, edge_index.shape[1])
        # A dataset with several graphs prepares each one again in every epoch.
        if key not in self._verified_graphs:
            self._verified_graphs[key] = field is not None and all(
                self._probe_convs(partial(verify_receptive_field, graph=graph, field=field))
            )
        graph.field = field if self._verified_graphs[key] else None
        return graph

    @cached_property
    def _receptive_field(self) -> ReceptiveField | None:
        """The union of the convolutions' receptive fields, or None if one is unbounded."""
        # A convolution may have no gradient, or fail on graphs other than its dataset's.
        with suppress(Exception):
            fields = self._probe_convs(partial(measure_receptive_field, edge_dim=self.edge_dim))
            if None not in fields:
                return ReceptiveField(*map(max, zip(*fields, strict=True)))
        return None

    def _probe_convs(self, run_probe: Callable[[ConvProbe], Any]) -> list[Any]:
        results = []
        for layer, in_channels in zip(self._convs, self._input_widths, strict=True):
            with use_random_weights(layer) as conv:
                results.append(run_probe(ConvProbe(partial(self._call_without_initial, conv), in_channels)))
        return results

    @torch.no_grad()
    def _measure_output_width(self, layer: nn.Module, in_channels: int) -> int:
        """Run `layer` on two nodes, because each class derives its output width differently."""
        edge_attr = torch.zeros(2, self.edge_dim) if self.edge_dim else None
        block = EdgeBlock(torch.tensor([[0, 1], [1, 0]]), edge_attr, 2)
        out = self._call_without_initial(layer.eval(), torch.zeros(2, in_channels), block)
        layer.train()
        return out.shape[1]

    def _call_without_initial(self, conv: Callable[..., Any], x: Tensor, block: EdgeBlock) -> Tensor:
        """Call `conv` outside the stack, with a function of `x` as the initial features."""
        return self._call_conv(conv, x, block, x[:, :1].repeat(1, self._initial_width))[0]

    def _call_conv(
        self, conv: Callable[..., Any], x: Tensor, block: EdgeBlock, initial: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output of `conv` for the receivers of `block`, and its auxiliary loss or None."""
        x = pad_rows(x, len(x) + block.has_placeholder)
        inputs = {"edge_index": block.edge_index, "edge_attr": block.edge_attr, "batch": block.batch}
        if self._reads_edge_type:
            # The graphs that measure the output width and the receptive field have one relation.
            inputs["edge_type"] = (
                torch.zeros_like(block.edge_index[0]) if block.edge_attr is None else block.edge_attr
            )
        if block.batch is None and "batch" in self._input_names:
            inputs["batch"] = torch.zeros(len(x), dtype=torch.long, device=x.device)
        if self.reads_initial_features and initial is not None:
            # Layer-wise inference has the initial features of the receivers only.
            inputs["x_0"] = pad_rows(select_first_rows(initial, block.num_receivers), len(x))
        returned = conv(x, **{name: value for name, value in inputs.items() if name in self._input_names})
        # Some of PyG's convolutions also return their attention weights or edge features.
        out, extra, *_ = (*returned, None) if isinstance(returned, tuple) else (returned, None)
        if not isinstance(out, Tensor) or out.dim() != 2 or len(out) != len(x):
            actual = list(out.shape) if isinstance(out, Tensor) else type(out).__name__
            raise InputError(
                f"model.conv={self._conv_name} must return a tensor of shape [nodes, channels], "
                f"but returned {actual} for {len(x)} nodes."
            )
        loss = extra.reshape(()) if isinstance(extra, Tensor) and extra.shape in ((), (1,)) else None
        return select_first_rows(out, block.num_receivers), loss

    @contextmanager
    def _translate_conv_errors(
        self, args: dict[str, JsonValue], failure: str, hint: str = ""
    ) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            # The traceback gives the source line of a custom convolution.
            raise InputError(
                f"model.conv={self._conv_name} with model.args={args} {failure}: "
                f"{type(error).__name__}: {error}{hint and f'.{hint}'}"
            ).with_traceback(error.__traceback__) from error


def build_with_custom_conv(conv: str, **arguments: Any) -> PyGNetwork:
    """Build a `PyGNetwork` from the class with the import path `conv`.

    This function is not in `BUILT_IN_NETWORKS`, so a saved model that names it requires `trust_code`.
    """
    from hydra.utils import get_class

    conv_class = get_class(conv)
    # PyG caches the code that it generates by class name, so another version of the class would reuse it.
    for method in ("propagate", "edge_updater"):
        sys.modules.pop(f"{conv_class.__module__}_{conv_class.__name__}_{method}", None)
    return PyGNetwork(conv=conv_class, **arguments)


def _require_input_projection(options: StackOptions, conv_name: str) -> StackOptions:
    if options.input_projection:
        return options
    if "input_projection" in options.model_fields_set:
        raise InputError(
            f"model.input_projection=false, but model.conv={conv_name} requires inputs of width model.hidden."
        )
    return options.model_copy(update={"input_projection": True})
