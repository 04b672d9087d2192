# @package _global_
# 24 protein interaction graphs with 121 labels per node, inductive.
dataset:
  _target_: gnn_runner.data.ppi.load_ppi
  split: null
  folds: null
  split_seed: null

trainer:
  weight_decay: 0.0
  graphs_per_step: 2
  max_epochs: 250
