# Common neighbors weighted by 1 / ln(degree): a baseline for link prediction, for comparison only.
_target_: gnn_runner.training.link_heuristics.AdamicAdar
