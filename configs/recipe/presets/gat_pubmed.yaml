# @package _global_
# Veličković et al. (2018).
defaults:
  - /recipe/presets/gat_cora@_global_
  - _self_

model:
  output_heads: 8

trainer:
  lr: 0.01
  weight_decay: 1.0e-3
  keep: loss
