"""Binds the shared autograd functions to one device's kernel launchers."""

from functools import partial
from typing import Any

from torch import Tensor

from gnn_runner.ops import functions, reference
from gnn_runner.ops.edge_score_functions import EdgeScoreLaunchers, PairScores, SegmentSoftmax
from gnn_runner.ops.graph import CsrGraph
from gnn_runner.ops.head_dropout import DropoutMatmul


class KernelBackend:
    """The primitives of one device, with the same names and arguments as the functions of `reference`.

    The static methods default to the reference. A subclass overrides those for which it has kernels.

    Args:
        launchers: The launchers of the kernels that every backend implements.
        scan_launcher: The launcher of the segmented scan.
    """

    matmul = staticmethod(reference.matmul)
    grouped_matmul = staticmethod(reference.grouped_matmul)
    neighbor_max = staticmethod(reference.neighbor_max)
    sort_segments = staticmethod(reference.sort_segments)
    scan_factors = staticmethod(reference.scan_factors)

    def __init__(self, launchers: EdgeScoreLaunchers, scan_launcher: functions.ScanLauncher) -> None:
        self.spmm = partial(functions.SpMM.apply, launchers, False)
        self.spmm_transposed = partial(functions.SpMM.apply, launchers, True)
        self.head_scores = partial(functions.HeadScores.apply, launchers)
        self.edge_softmax = partial(functions.EdgeSoftmax.apply, launchers)
        self.pair_scores = partial(PairScores.apply, launchers)
        self.segment_softmax = partial(SegmentSoftmax.apply, launchers)
        self.multi_head_dropout = partial(functions.MultiHeadDropout.apply, launchers)
        self.dropout_matmul = partial(DropoutMatmul.apply, launchers)
        self.segmented_scan = partial(functions.SegmentedScan.apply, scan_launcher)

    def attention(self, graph: CsrGraph, scores: Tensor, values: Tensor, slope: float, *masks: Any) -> Tensor:
        return self.spmm(graph, self.edge_softmax(graph, scores, slope, None), values, *masks)
