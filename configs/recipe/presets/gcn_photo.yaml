# @package _global_
# Luo et al. (2024).
defaults:
  - /recipe/presets/sage_photo@_global_
  - _self_

model:
  hidden: 256
  hidden_dropout: 0.5
