"""The CPU backend."""

from typing import Any

from torch import Tensor

from gnn_runner.ops.backend import KernelBackend
from gnn_runner.ops.cpu import dense, fused_attention, launchers, scan_functions
from gnn_runner.ops.cpu.grouped_matmul import GroupedMatmul
from gnn_runner.ops.cpu.neighbor_max import NeighborMax
from gnn_runner.ops.graph import CsrGraph


class CpuBackend(KernelBackend):
    matmul = staticmethod(dense.matmul)
    grouped_matmul = staticmethod(GroupedMatmul.apply)
    neighbor_max = staticmethod(NeighborMax.apply)
    sort_segments = staticmethod(scan_functions.sort_segments)
    scan_factors = staticmethod(scan_functions.ScanFactors.apply)

    def attention(self, graph: CsrGraph, scores: Tensor, values: Tensor, slope: float, *masks: Any) -> Tensor:
        return fused_attention.attention(graph, scores, values, slope, *masks)


BACKEND = CpuBackend(launchers, scan_functions.launch_scan)
