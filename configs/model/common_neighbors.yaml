# The number of common neighbors: a baseline for link prediction, for comparison only.
_target_: gnn_runner.training.link_heuristics.CommonNeighbors
