# @package _global_
# Luo et al. (2024).
defaults:
  - /recipe/presets/luo@_global_
  - _self_

model:
  layers: 6
  norm: layer
  hidden_dropout: 0.2

trainer:
  lr: 0.001
  weight_decay: 5.0e-5
  max_epochs: 1000
