# @package _global_
# Veličković et al. (2018), except max_epochs: the authors train until early stopping.
defaults:
  - /recipe/presets/gat_cora@_global_
  - _self_

model:
  layers: 3
  hidden: 256
  heads: 4
  output_heads: 6
  dropout: 0.0
  skip: true

trainer:
  weight_decay: 0.0
  max_epochs: 250
