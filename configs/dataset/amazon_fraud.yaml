# @package _global_
# 11,944 reviewers of musical instruments, labelled by their helpful votes; three relations.
dataset:
  _target_: gnn_runner.data.fraud.load_fraud
  graph: amazon
  split: null
  folds: null
  split_seed: null
  label_features: false
