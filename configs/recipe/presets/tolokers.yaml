# @package _global_
# Not from a paper: the architecture of Luo et al. (2024), at a size that suits a CPU.
defaults:
  - /recipe/presets/luo@_global_
  - _self_

model:
  layers: 4
  norm: batch
  hidden_dropout: 0.2

trainer:
  weight_decay: 0.0
  max_epochs: 1000
  patience: 200
  watch: metric
