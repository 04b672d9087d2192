"""The head for link prediction, which scores node pairs with a decoder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, final

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from gnn_runner.errors import InputError
from gnn_runner.nn.heads.base import Head, ReadoutOptions, get_readout_width, reject_option, validate_output
from gnn_runner.nn.heads.decoders import DotProductDecoder, MLPDecoder
from gnn_runner.nn.inputs import ModelInputs, ModelOutput, attach_auxiliary_loss, split_auxiliary_loss
from gnn_runner.nn.projection import count_nodes
from gnn_runner.ops.graph import validate_edge_index
from gnn_runner.ops.node_pairs import NodePairs
from gnn_runner.ops.sampling import find_unique_indices

PAIRS_PER_CHUNK = 2**20


class PairBatch(NamedTuple):
    """Hold the pairs of one batch.

    Attributes:
        is_subgraph: The encoder runs on a subgraph, and the nodes of `pairs` are its first output rows.
    """

    pairs: NodePairs
    is_subgraph: bool


@dataclass(frozen=True)
class LinkTargets:
    """Implement `Targets` for `pairs`, `[2, pair_count]`, in a graph of `node_count` nodes."""

    pairs: Tensor
    node_count: int

    @cached_property
    def _nodes_and_inverse(self) -> tuple[Tensor, Tensor]:
        return find_unique_indices(self.pairs.flatten(), self.node_count)

    @property
    def nodes(self) -> Tensor:
        return self._nodes_and_inverse[0].long()

    def relabel_pairs(self, device: torch.device) -> NodePairs:
        """Return the pairs as indices into `nodes`."""
        nodes, inverse = self._nodes_and_inverse
        return NodePairs(inverse.view(2, -1), len(nodes), device)

    def attach_to(self, inputs: ModelInputs, device: torch.device) -> tuple[ModelInputs, None]:
        is_subgraph = inputs.output_count is not None
        pairs = self.relabel_pairs(device) if is_subgraph else NodePairs(self.pairs, self.node_count, device)
        return replace(inputs, kwargs=inputs.kwargs | {"pairs": PairBatch(pairs, is_subgraph)}), None


@final
class LinkHead(Head):
    """Compute the logit of a link from the embeddings of its source and target, which `network` outputs.

    Args:
        width: The number of output columns of `network`.
        decoder: "dot" or "mlp".
        hidden: The width of the MLP's hidden layer.
        directed: Whether pairs are ordered. Only the MLP can score a pair and its reverse differently.
    """

    def __init__(
        self, network: nn.Module, width: int, *, decoder: str, hidden: int | None, directed: bool
    ) -> None:
        super().__init__(network)
        self.width, self.directed = width, directed
        self.decoder = (
            MLPDecoder(width, hidden or width, directed) if decoder == "mlp" else DotProductDecoder()
        )

    @classmethod
    def validate_options(cls, options: ReadoutOptions) -> None:
        reject_option(options, "pooling", "pair of nodes")
        reject_option(options, "ensemble", "pair of nodes")
        if options and options.get("hidden") and options.get("decoder") != "mlp":
            raise InputError("readout.hidden has no effect on a dot product. Set readout.decoder=mlp.")

    @classmethod
    def get_encoder_width(cls, options: ReadoutOptions, class_count: int) -> int:
        return get_readout_width(options)

    @classmethod
    def build_fields(
        cls, options: ReadoutOptions, class_count: int, output_transform: Mapping[str, Any], graph: Data
    ) -> dict[str, Any]:
        options = options or {}
        arguments = {
            "decoder": options.get("decoder") or "dot",
            "hidden": options.get("hidden"),
            "directed": bool(graph.has_ordered_pairs),
        }
        return {"links": arguments}

    def find_required_nodes(self, graph: Data, indices: Tensor) -> Tensor:
        return self.prepare_targets(graph, indices).nodes

    def prepare_targets(self, graph: Data, indices: Tensor) -> LinkTargets:
        pairs = torch.stack([endpoints.index_select(0, indices) for endpoints in graph.ends])
        return LinkTargets(pairs, graph.num_nodes)

    def forward(self, x: Any, edge_index: Any, *, pairs: PairBatch | Tensor, **inputs: Tensor) -> ModelOutput:
        """Return the logits of `pairs`, `[pair_count, 1]`. A tensor has `[2, pair_count]` node indices."""
        embeddings, auxiliary_loss = split_auxiliary_loss(self.network, self.network(x, edge_index, **inputs))
        if isinstance(pairs, Tensor) or not pairs.is_subgraph:
            validate_output(self.network, embeddings, (count_nodes(x), self.width))
        if isinstance(pairs, Tensor):
            logits = self.score_pairs(embeddings, pairs).unsqueeze(1)
        else:
            node_count = pairs.pairs.node_count
            # The backward pass of a full slice would copy the gradient.
            logits = self.decoder(
                pairs.pairs, embeddings if len(embeddings) == node_count else embeddings[:node_count]
            )
        return attach_auxiliary_loss(logits, auxiliary_loss)

    def decode_outputs(
        self, get_outputs: Callable[[Tensor], Tensor], graph: Data, indices: Tensor, device: torch.device
    ) -> Tensor:
        return self._decode_chunks(get_outputs, graph.ends[:, indices], graph.num_nodes, device)

    def compute_embeddings(self, inputs: Any) -> Tensor:
        """Return the encoder's outputs. Unlike those of other heads, they have one row for each node."""
        if inputs.is_layerwise:
            return replace(inputs, decode=lambda get_outputs: get_outputs(inputs.nodes)).call_model(self)
        kwargs = {name: value for name, value in inputs.kwargs.items() if name != "pairs"}
        return replace(inputs, kwargs=kwargs).call_model(self.network)

    def score_pairs(self, embeddings: Tensor, pairs: Tensor) -> Tensor:
        """Return the `[pair_count]` logits of `pairs`, `[2, pair_count]` row indices into `embeddings`."""
        validate_edge_index(pairs, len(embeddings))
        if not pairs.numel():
            return embeddings.new_empty(0)
        return self._decode_chunks(embeddings.__getitem__, pairs.cpu(), len(embeddings), embeddings.device)[
            :, 0
        ]

    def score_all(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return the `[source_count, target_count]` logits of all pairs of two sets of embeddings."""
        return self.decoder.score_all(sources, targets)

    def _decode_chunks(
        self, get_embeddings: Callable[[Tensor], Tensor], pairs: Tensor, node_count: int, device: torch.device
    ) -> Tensor:
        chunks = (LinkTargets(chunk, node_count) for chunk in pairs.split(PAIRS_PER_CHUNK, 1))
        return torch.cat(
            [
                self.decoder(chunk.relabel_pairs(device), get_embeddings(chunk.nodes).to(device))
                for chunk in chunks
            ]
        )
