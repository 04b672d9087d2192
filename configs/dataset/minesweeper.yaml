# @package _global_
# Synthetic 100 x 100 grid whose mines are predicted from neighbor counts; ten official splits.
dataset:
  _target_: gnn_runner.data.heterophilous.load_heterophilous
  graph: minesweeper
  split: null
  folds: null
  split_seed: seed
  label_features: false

trainer:
  metric: roc_auc
