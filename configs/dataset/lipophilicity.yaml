# @package _global_
# 4,200 molecules: octanol-water distribution as logD.
defaults:
  - freesolv
  - _self_

dataset:
  table: lipophilicity
