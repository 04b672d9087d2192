"""The interface through which loaders, training and inference use a graph neural network."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, final

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.nn.inputs import TYPE_INPUT_NAMES, ModelInputs
from gnn_runner.nn.projection import Features, densify_features
from gnn_runner.nn.subgraph import PreparedGraph


class Stage(NamedTuple):
    """Describe a part of an encoder that can run for all nodes before the next part starts.

    Attributes:
        compute: Maps `(x, blocks, *skip_features)` to the features of the subgraph's targets.
        step_count: The number of propagation steps, and thus of `blocks`.
        hop_count: The number of hops that those steps span.
        skip_sources: The indices of earlier stages whose outputs it also reads, as an initial residual or
            jumping knowledge does. `skip_features` has their rows for the targets.
    """

    compute: Callable[..., Tensor]
    step_count: int
    hop_count: int
    skip_sources: tuple[int, ...] = ()


class MessageAttention(NamedTuple):
    """Hold the attention weights of all messages.

    Attributes:
        endpoints: Sender and receiver, `[2, num_messages]`.
        edge_indices: Each message's column in the input `edge_index`, or -1 for an added self-loop.
        layer_weights: For each layer, `[num_messages, heads]`.
        channels: Each message's channel, for an encoder that has channels instead of heads.
    """

    endpoints: Tensor
    edge_indices: Tensor
    layer_weights: Sequence[Tensor]
    channels: Tensor | None = None


class Encoder(nn.Module):
    """Map `(x, edge_index)` to node outputs of shape `[num_nodes, output_width]`.

    The defaults assume nothing about the network: it gets the full graph and dense features. A subclass
    enables an optimization by overriding the corresponding member.

    Attributes:
        notes: Messages for the user about how the encoder reads the graph.
        output_width: The number of output columns. None means the constructor's `out_channels`.
        hop_count: An upper bound on the radius of the receptive field. None if unknown or unbounded.
        relative_cost: The approximate time of an epoch relative to GAT's. None if unknown.
        relation_column: The categorical edge feature that defines relations, if any.
        is_native: It uses this package's primitives, so it accepts any graph size.
        has_attention: `get_attention` is implemented.
        has_sparse_output: `compute_sparse_output` is implemented, as in `EGNN`.
        has_non_negative_output: No output is negative, so a head can skip its ELU.
        uses_sender_degree: An output may depend on the degrees of the nodes `hop_count` hops away.
        accepts_edge_weights: On a graph without edge features, it reads `edge_attr` as edge weights.
        uses_batch_statistics: In training, an output depends on all nodes of the batch, as with batch
            normalization. A receptive-field subgraph is then exact only in evaluation.
        prunes_full_batch: If False, the stages serve only sampling and layer-wise inference.
    """

    notes: Sequence[str] = ()
    output_width: int | None = None
    hop_count: int | None = None
    relative_cost: ClassVar[float | None] = None
    relation_column: str | None = None
    is_native: ClassVar[bool] = False
    has_attention: bool = False
    has_sparse_output: bool = False
    has_non_negative_output: bool = False
    uses_sender_degree: ClassVar[bool] = True
    accepts_edge_weights: ClassVar[bool] = False
    uses_batch_statistics: bool = False
    prunes_full_batch: bool = True

    @property
    def accepts_sparse_inputs(self) -> bool:
        """Whether `x` may be a sparse feature matrix."""
        return self.is_native

    def select_edge_inputs(self, graph: Data) -> Tensor | None:
        """Return the per-edge tensor of a dataset's `graph` that the other methods take as `edge_attr`."""
        return graph.edge_attr

    def select_type_inputs(self, graph: Data) -> dict[str, Tensor]:
        """Return the `node_type` and `edge_type` of `graph` that `forward` has parameters for.

        Raises:
            InputError: If such a parameter has no default, and `graph` lacks the tensor.
        """
        for name, parameter in self._type_parameters.items():
            if name not in graph and parameter.default is parameter.empty:
                raise InputError(
                    f"The model's forward requires {name}, but the dataset has no {TYPE_INPUT_NAMES[name]}. "
                    f"Give the parameter a default, as in {name}=None."
                )
        return {name: graph[name] for name in self._type_parameters if name in graph}

    @cached_property
    def _type_parameters(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.forward).parameters
        return {name: parameters[name] for name in TYPE_INPUT_NAMES if name in parameters}

    def prepare_inputs(
        self, x: Features, edge_index: Tensor, edge_attr: Tensor | None, device: torch.device
    ) -> ModelInputs:
        """Convert a full graph on the CPU to the arguments of `forward` on `device`."""
        kwargs = {}
        if edge_attr is not None and "edge_attr" in inspect.signature(self.forward).parameters:
            kwargs["edge_attr"] = edge_attr.to(device)
        return ModelInputs(x.to(device), edge_index.to(device), kwargs)

    def prepare_graph(
        self, edge_index: Tensor, num_nodes: int, edge_attr: Tensor | None = None
    ) -> PreparedGraph:
        """Return the graph to extract subgraphs from. Required if there are stages or sampling works."""
        raise NotImplementedError

    def get_stages(self) -> list[Stage]:
        """Return the forward pass as a sequence of stages.

        An empty list means that outputs on a receptive-field subgraph would be inexact even in evaluation.
        Loaders then use the full graph.
        """
        return []

    def get_sampling_error(self) -> str | None:
        """Return the reason that neighbor sampling is unsupported, or None if it is supported."""
        return (
            "the receptive field and normalization of this model are unknown. "
            "Use a built-in network, or model=pyg with a custom model.conv"
        )

    def expand_fanout(self, fanout: int | list[int]) -> list[int]:
        """Validate `trainer.fanout`, and return one value per propagation step, from output to input."""
        raise NotImplementedError

    def get_attention(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> MessageAttention:
        """Return the attention weights of every layer on a full graph."""
        raise NotImplementedError

    def get_output_layer(self) -> nn.Module:
        """Return the module that reads the last hidden layer: by default, the last child with parameters."""
        return _find_last_layer(self)

    def compute_embeddings(self, x: Features, graph: Any, **kwargs: Any) -> Tensor:
        """Return the last hidden layer, `[num_nodes, width]`. The arguments are those of `forward`."""
        layer_inputs: list[Any] = []
        layer = self.get_output_layer()
        with layer.register_forward_pre_hook(lambda _, inputs: layer_inputs.extend(inputs[:1])):
            self(x, graph, **kwargs)
        embeddings = densify_features(layer_inputs[-1]) if layer_inputs else None
        if not isinstance(embeddings, Tensor) or embeddings.dim() != 2:
            raise InputError(
                f"The model has no embeddings: the first argument of its last layer, {type(layer).__name__}, "
                "is not a matrix."
            )
        return embeddings

    def get_weight_decay_overrides(self) -> dict[nn.Parameter, float]:
        """Return the parameters whose weight decay replaces `trainer.weight_decay`."""
        return {}

    def estimate_memory(self, graphs: Iterable[Data], device: torch.device) -> int | None:
        """Return the peak bytes of a training step, if they are not linear in the graph size, or else None.

        Raises:
            InputError: If the step does not fit on `device`.
        """
        return None


@final
class ModuleEncoder(Encoder):
    """Adapt a plain module to `Encoder`. It is not part of the model, so `state_dict` keys do not change."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.uses_batch_statistics = module, has_batch_norm(module)

    @property
    def forward(self) -> Callable[..., Tensor]:  # type: ignore[override]
        """The module's own method, whose signature decides which arguments it gets."""
        return self.module.forward

    def get_output_layer(self) -> nn.Module:
        return _find_last_layer(self.module)


def has_batch_norm(module: nn.Module) -> bool:
    """Return whether `module` contains a `BatchNorm1d`."""
    return any(isinstance(submodule, nn.BatchNorm1d) for submodule in module.modules())


def _find_last_layer(module: nn.Module) -> nn.Module:
    """Return the last child module that has parameters, descending into module containers."""
    child = next((child for child in reversed(list(module.children())) if list(child.parameters())), None)
    if child is None:
        return module
    return _find_last_layer(child) if isinstance(child, nn.ModuleList | nn.Sequential) else child
