# @package _global_
# Luo et al. (2024).
defaults:
  - /recipe/presets/sage_photo@_global_
  - _self_

model:
  layers: 3
  heads: 1
  hidden_dropout: 0.5
