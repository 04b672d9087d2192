# @package _global_
# 11,758 crowdsourcing workers, linked by shared tasks and labelled by bans; ten official splits.
dataset:
  _target_: gnn_runner.data.heterophilous.load_heterophilous
  graph: tolokers
  split: null
  folds: null
  split_seed: seed
  label_features: false

trainer:
  metric: roc_auc
