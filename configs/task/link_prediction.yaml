# @package _global_
# The options and defaults that dataset.task=link_prediction adds to any dataset.
dataset:
  task: link_prediction
  split: auto
  split_seed: seed
  shares: [0.85, 0.05, 0.1]
  folds: null
  random_features: auto

readout:
  decoder: dot
  width: 32
  hidden: null

trainer:
  lr: 0.01
  weight_decay: 0.0
  metric: roc_auc
  max_epochs: 1000
  patience: 100
