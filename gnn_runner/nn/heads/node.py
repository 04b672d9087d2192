"""The head for node-level labels."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, final

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.nn.encoder import ModuleEncoder
from gnn_runner.nn.heads.base import Head, ReadoutOptions
from gnn_runner.nn.inputs import ModelInputs
from gnn_runner.nn.projection import count_nodes, densify_features


class NodeTargets(NamedTuple):
    """Implement `Targets` for labelled nodes."""

    nodes: Tensor

    def attach_to(self, inputs: ModelInputs, device: torch.device) -> tuple[ModelInputs, Tensor | None]:
        if inputs.output_count is None:
            return inputs, self.nodes.to(device)
        count = len(self.nodes)
        return inputs, None if inputs.output_count == count else torch.arange(count, device=device)


@final
class NodeHead(Head):
    """Use the encoder's outputs as predictions.

    It has no parameters and is not part of the model: a node-level model is its encoder.
    """

    @classmethod
    def validate_options(cls, options: ReadoutOptions) -> None:
        if options is not None:
            raise InputError("readout is for tables, and for datasets with a label for each graph.")

    @classmethod
    def build_fields(
        cls, options: ReadoutOptions, class_count: int, output_transform: Mapping[str, Any], graph: Data
    ) -> dict[str, Any]:
        return {}

    def find_required_nodes(self, graph: Data, indices: Tensor) -> Tensor:
        return indices

    def prepare_targets(self, graph: Data, indices: Tensor) -> NodeTargets:
        return NodeTargets(indices)

    def decode_outputs(
        self, get_outputs: Callable[[Tensor], Tensor], graph: Data, indices: Tensor, device: torch.device
    ) -> Tensor:
        return get_outputs(indices).to(device)

    def compute_embeddings(self, inputs: Any) -> Tensor:
        network: Any = self.network
        if inputs.is_layerwise:
            # It raises an error if there is no hidden layer.
            network.get_output_layer()
            return densify_features(inputs.compute_hidden())
        encoder = network if hasattr(network, "compute_embeddings") else ModuleEncoder(network)
        embeddings = inputs.call_function(encoder.compute_embeddings)
        is_matrix = isinstance(embeddings, Tensor) and embeddings.dim() == 2
        if not is_matrix or len(embeddings) != count_nodes(inputs.x):
            actual = list(embeddings.shape) if isinstance(embeddings, Tensor) else type(embeddings).__name__
            raise InputError(
                f"The embeddings of {type(network).__name__} must have shape [nodes, width], not {actual}. "
                "Define a method compute_embeddings with the parameters of forward that returns them."
            )
        return embeddings
