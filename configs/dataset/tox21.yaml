# @package _global_
# 7,831 molecules: 12 toxicity assays with missing labels.
defaults:
  - freesolv
  - _self_

dataset:
  table: tox21
