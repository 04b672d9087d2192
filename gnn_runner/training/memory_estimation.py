"""An estimate of the peak memory of full-batch training, computed before that memory is allocated."""

import weakref
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch_geometric.data import Data

from gnn_runner import ops
from gnn_runner.data.dataset import Dataset, select_edge_fields
from gnn_runner.errors import InputError
from gnn_runner.loaders.factory import create_loader, get_loader_class
from gnn_runner.loaders.neighbor import get_sampling_error
from gnn_runner.memory import get_free_memory, get_worker_memory
from gnn_runner.nn import get_encoder
from gnn_runner.training.settings import TrainerSettings

# The estimate is skipped below both limits: nodes + edges, and nodes × the sum of layer widths.
MIN_CHECKED_SIZE, MIN_CHECKED_VALUES = 500_000, 100_000_000
# The limits on the smaller scaled-down graph: nodes + edges, and that size × the sum of layer widths.
SCALED_GRAPH_SIZE, SCALED_GRAPH_VALUES = 40_000, 10_000_000


def validate_memory(
    model: nn.Module,
    dataset: Dataset,
    symmetrize: bool,
    config: TrainerSettings,
    device: torch.device,
    size_options: str = "the model's width or depth",
) -> int:
    """Return the estimated bytes of a training step on `device`, or 0 if they are small or unknown.

    Args:
        symmetrize: The model will receive `dataset.symmetrized`.
        size_options: The options that the error message recommends decreasing.

    Raises:
        InputError: If the estimate exceeds the free memory.
    """
    encoder = get_encoder(model)
    if config.is_sampled or get_loader_class(dataset).graphs_per_batch:
        return 0

    def transform_graph(graph: Data) -> Data:
        return replace(dataset, graphs=(graph,)).symmetrized.graphs[0] if symmetrize else graph

    if (required_bytes := encoder.estimate_memory(map(transform_graph, dataset.graphs), device)) is not None:
        return required_bytes
    train_graphs = [graph for graph in dataset.graphs if len(dataset.get_labelled_indices(graph, "train"))]
    if not train_graphs:
        return 0
    graph = max(train_graphs, key=_get_graph_size)
    # Counted without symmetrizing the graph, which would be repeated for each combination of a sweep.
    size = _get_graph_size(graph) + graph.num_edges * (symmetrize and dataset.directed)
    if size < MIN_CHECKED_SIZE and graph.num_nodes * _sum_layer_widths(model) < MIN_CHECKED_VALUES:
        return 0
    graph = transform_graph(graph)
    # Running workers would be preempted, so their memory counts as free.
    free_bytes = get_free_memory(device) + (get_worker_memory() if device.type == "cpu" else 0)
    # A lower bound, for a model that is too wide even for the scaled-down graphs: the labelled nodes'
    # activations in float32. The sum of widths counts a layer twice, as an output and as an input.
    required_bytes = 0
    if encoder.is_native:
        row_count = min(len(dataset.get_labelled_indices(graph, "train")), graph.num_nodes)
        required_bytes = row_count * _sum_layer_widths(encoder) // 2 * 4
    try:
        if required_bytes <= free_bytes:
            required_bytes = estimate_step_memory(model, dataset, graph, config, device)
    except Exception:
        # A custom model may work on its original graph only, for example if it has node embeddings.
        if encoder.is_native:
            raise
        return 0
    if required_bytes > free_bytes:
        reason = get_sampling_error(encoder, dataset)
        advice = (
            f"trainer=sampled needs far less, but {reason}"
            if reason
            else "Add trainer=sampled to sample neighbors"
        )
        raise InputError(
            f"Full-batch training on {graph.num_nodes:,} nodes and {graph.num_edges:,} edges needs "
            f"about {required_bytes / 1e9:,.1f} GB, and {free_bytes / 1e9:,.1f} GB are free on {device}. "
            f"{advice}. Alternatively, decrease {size_options}."
        )
    return required_bytes


def estimate_step_memory(
    model: nn.Module, dataset: Dataset, graph: Data, config: TrainerSettings, device: torch.device
) -> int:
    """Measure a step on two scaled-down versions of `graph`, on the CPU, and extrapolate linearly.

    Their difference excludes the memory that does not grow with the graph.
    """
    width = max(_sum_layer_widths(model), graph.x.shape[1])
    fraction = min(SCALED_GRAPH_SIZE, max(100, SCALED_GRAPH_VALUES // width)) / _get_graph_size(graph)
    # The reference implementation, which is the default on a GPU, stores more than the kernels do.
    kernels = config.kernels == "triton" or (config.kernels and device.type == "cpu")
    with torch.random.fork_rng(devices=[]), ops.use_kernels(kernels):
        torch.manual_seed(0)
        small_bytes, large_bytes = (
            measure_peak_memory(
                deepcopy(model), replace(dataset, graphs=(_make_scaled_graph(dataset, graph, scale),)), config
            )
            for scale in (fraction, 2 * fraction)
        )
    return max(0, int((large_bytes - small_bytes) / fraction))


def _sum_layer_widths(model: nn.Module) -> int:
    """Return the sum of the largest dimension of each weight, which approximates the activations per node."""
    weights = (parameter for parameter in model.parameters() if not nn.parameter.is_lazy(parameter))
    return sum(max(len(weight), weight[0].numel()) for weight in weights if weight.dim() > 1 and len(weight))


def _get_graph_size(graph: Data) -> int:
    return graph.num_nodes + graph.num_edges


def _make_scaled_graph(dataset: Dataset, graph: Data, fraction: float) -> Data:
    """Return a random graph with `fraction` of the nodes, edges and training labels of `graph`."""

    def sample_indices(count: int) -> Tensor:
        return torch.randint(count, (max(1, round(count * fraction)),)) if count else torch.arange(0)

    nodes, edges = sample_indices(graph.num_nodes), sample_indices(graph.num_edges)
    scaled = Data(x=graph.x[nodes], **select_edge_fields(graph, edges))
    scaled.edge_index = torch.randint(len(nodes), (2, len(edges)))
    indices = dataset.get_labelled_indices(graph, "train")
    indices = indices[sample_indices(len(indices))]
    if "ends" in graph:
        scaled.ends = torch.randint(len(nodes), (len(graph.ends), len(indices)))
    if "row_attr" in graph:
        scaled.row_attr = graph.row_attr[indices]
    if "neighbors" in graph:
        sizes = graph.neighbor_offsets[indices].diff()
        ends = sizes.flatten().cumsum(0).view_as(sizes)
        scaled.neighbor_offsets = torch.cat([(ends - sizes)[:, :1], ends], 1)
        scaled.neighbors = torch.randint(len(nodes), (int(sizes.sum()),))
    if "node_type" in graph:
        scaled.node_type = graph.node_type[nodes]
    if "candidates" in graph:
        scaled.candidates = torch.ones(2, len(nodes), dtype=torch.bool)
    scaled.y, scaled.train_mask = graph.y[indices], graph.train_mask[indices]
    return scaled


def measure_peak_memory(model: nn.Module, dataset: Dataset, config: TrainerSettings) -> int:
    """Return the peak tensor bytes of loading the first training batch and computing its gradients."""
    loader = create_loader(
        model, dataset, torch.device("cpu"), use_subgraphs=config.prune, sparse_inputs=config.sparse_inputs
    )
    with _PeakMemoryTracker() as tracker:
        uses_full_graph = (
            config.uses_consistency or loader.redraws_targets or loader.encoder.uses_batch_statistics
        )
        load_batch = loader.load_full_batch if uses_full_graph else loader.load_batch
        batch = load_batch(*loader.partition_targets("train")[0])
        sums = [batch.compute_logits(model.train()).sum() for _ in range(config.forward_pass_count)]
        torch.autograd.backward(sums)
    return tracker.peak_bytes


class _PeakMemoryTracker(TorchDispatchMode):
    """Track the bytes of the live tensors that were created in this mode."""

    def __init__(self) -> None:
        super().__init__()
        self.peak_bytes = self._live_bytes = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        # `torch.from_numpy` dispatches `lift_fresh`, which returns its argument although the storage is new.
        is_new = function is torch.ops.aten.lift_fresh.default
        input_pointers = (
            set() if is_new else {storage.data_ptr() for storage in _list_storages([args, kwargs])}
        )
        for storage in _list_storages(result):
            if storage.data_ptr() not in input_pointers:
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())
        return result

    def _add_bytes(self, byte_count: int) -> None:
        self._live_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)


def _list_storages(values: Any) -> list[torch.UntypedStorage]:
    tensors = (value for value in tree_leaves(values) if isinstance(value, Tensor))
    return [tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided]
