"""The Triton backend. Dense products, maxima, sorting and scan factors use the reference."""

from gnn_runner.ops.backend import KernelBackend
from gnn_runner.ops.cuda import launchers, segmented_scan

BACKEND = KernelBackend(launchers, segmented_scan.launch_scan)
