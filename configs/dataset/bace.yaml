# @package _global_
# 1,513 molecules: inhibition of human β-secretase 1.
defaults:
  - freesolv
  - _self_

dataset:
  table: bace
  split: scaffold

trainer:
  metric: roc_auc
