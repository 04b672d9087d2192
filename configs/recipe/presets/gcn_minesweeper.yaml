# @package _global_
# Luo et al. (2024).
defaults:
  - /recipe/presets/sage_minesweeper@_global_
  - _self_

model:
  layers: 12
