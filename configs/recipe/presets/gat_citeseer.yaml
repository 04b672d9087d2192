# @package _global_
# Veličković et al. (2018). The checkpoint is selected by validation accuracy.
defaults:
  - /recipe/presets/gat_cora@_global_
  - _self_

trainer:
  keep: metric
