"""Batches of targets inside large graphs."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from gnn_runner.loaders.base import Batch, Loader
from gnn_runner.loaders.layerwise import LayerwiseInputs, fits_one_chunk
from gnn_runner.nn.encoder import Stage
from gnn_runner.nn.inputs import ModelInputs
from gnn_runner.nn.projection import Features, select_rows
from gnn_runner.nn.subgraph import PreparedGraph
from gnn_runner.ops.sampling import NO_SAMPLING, SamplingParameters


class SubgraphLoader(Loader):
    """Load the targets' receptive field or a sample of it, or the full graph if the encoder requires that."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._full_inputs: dict[int, ModelInputs] = {}
        # Only the most recent graph is cached, because a dataset can have many graphs or snapshots.
        self._prepared_graphs: dict[int, PreparedGraph] = {}

    @cached_property
    def _stages(self) -> list[Stage]:
        return self.encoder.get_stages() if self.use_subgraphs else []

    def load_batch(
        self, graph_index: int, indices: Tensor, samplings: Sequence[SamplingParameters] | None = None
    ) -> Batch:
        if (
            samplings is None
            and self.is_layerwise
            and (inputs := self.create_layerwise_inputs(graph_index, indices))
        ):
            return self._create_batch(graph_index, indices, inputs)
        if not (samplings or (self.encoder.prunes_full_batch and self._stages)):
            return self.load_full_batch(graph_index, indices)
        samplings = samplings or [NO_SAMPLING] * sum(stage.step_count for stage in self._stages)
        targets = self.head.prepare_targets(self._get_target_graph(graph_index), indices)
        subgraph = self._get_prepared_graph(graph_index).extract_subgraph(targets.nodes, samplings)
        x = select_rows(self._get_features(graph_index), subgraph.nodes).to(self.device)
        blocks = subgraph.move_blocks(self.device)
        subgraph_inputs = ModelInputs(x, blocks, output_count=subgraph.output_count)
        return self._create_batch(graph_index, indices, *targets.attach_to(subgraph_inputs, self.device))

    def load_full_batch(self, graph_index: int, indices: Tensor) -> Batch:
        graph = self.dataset.graphs[graph_index]
        if graph_index not in self._full_inputs:
            self._full_inputs[graph_index] = self.encoder.prepare_inputs(
                self._get_features(graph_index),
                graph.edge_index,
                self.encoder.select_edge_inputs(graph),
                self.device,
            )
            for name, values in self.encoder.select_type_inputs(graph).items():
                self._full_inputs[graph_index].kwargs[name] = values.to(self.device)
        targets = self.head.prepare_targets(self._get_target_graph(graph_index), indices)
        return self._create_batch(
            graph_index, indices, *targets.attach_to(self._full_inputs[graph_index], self.device)
        )

    def create_layerwise_inputs(self, graph_index: int, indices: Tensor) -> LayerwiseInputs | None:
        graph = self.dataset.graphs[graph_index]
        if fits_one_chunk(graph.num_nodes + graph.num_edges, graph.x.shape[1]) or not self._stages:
            return None
        return LayerwiseInputs(
            x=self._get_features(graph_index),
            get_graph=partial(self._get_prepared_graph, graph_index),
            stages=self._stages,
            nodes=self.head.find_required_nodes(graph, indices),
            decode=partial(self.head.decode_outputs, graph=graph, indices=indices, device=self.device),
            device=self.device,
            context=self.context,
        )

    def _get_target_graph(self, graph_index: int) -> Data:
        """Return the graph from which the head reads its targets."""
        return self.dataset.graphs[graph_index]

    def _get_prepared_graph(self, graph_index: int) -> PreparedGraph:
        """Return the prepared graph, which stays on the CPU because it may not fit on the device."""
        if graph_index not in self._prepared_graphs:
            graph = self.dataset.graphs[graph_index]
            self._prepared_graphs.clear()
            self._prepared_graphs[graph_index] = self.encoder.prepare_graph(
                graph.edge_index, graph.num_nodes, self.encoder.select_edge_inputs(graph)
            )
        return self._prepared_graphs[graph_index]

    def _get_features(self, graph_index: int) -> Features:
        sparse = (
            self.dataset.sparse_features
            if self.sparse_inputs and self.encoder.accepts_sparse_inputs
            else None
        )
        return sparse[graph_index] if sparse else self.dataset.graphs[graph_index].x
