# @package _global_
defaults:
  - /recipe/presets/egnn_molecules@_global_
  - _self_

model:
  layers: 4
  hidden: 64
  dropout: 0.01076

readout:
  pooling: sum

trainer:
  lr: 0.0005502
  weight_decay: 4.942e-06
  max_epochs: 150
  patience: 25
