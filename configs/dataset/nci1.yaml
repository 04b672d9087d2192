# @package _global_
# 4,110 compounds: activity against lung cancer cells; ten folds.
dataset:
  _target_: gnn_runner.data.tu.load_tu
  graphs: nci1
  split: kfold
  folds: null
  split_seed: seed

readout:
  pooling: sum
  width: 64

trainer:
  lr: 0.002
  weight_decay: 1.0e-4
  decayed: weights
  graphs_per_step: 32
