# @package _global_
# Luo et al. (2024).
defaults:
  - /recipe/presets/luo@_global_
  - _self_

model:
  layers: 15
  norm: batch
  hidden_dropout: 0.2

trainer:
  lr: 0.01
  weight_decay: 0.0
  max_epochs: 2000
