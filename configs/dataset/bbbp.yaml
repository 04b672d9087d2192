# @package _global_
# 2,050 molecules: permeability of the blood-brain barrier.
defaults:
  - freesolv
  - _self_

dataset:
  table: bbbp
  split: scaffold

trainer:
  metric: roc_auc
