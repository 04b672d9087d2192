# @package _global_
# Veličković et al. (2018), with the early stopping rule of the authors' code. That code has no practical
# epoch limit, and early stopping ends a run long before this max_epochs.
model:
  dropout: 0.6

trainer:
  lr: 0.005
  weight_decay: 5.0e-4
  max_epochs: 10000
  patience: 100
  watch: either
  keep: both
  count_ties: true
