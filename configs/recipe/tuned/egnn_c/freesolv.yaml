# @package _global_
defaults:
  - /recipe/presets/egnn_molecules@_global_
  - _self_

model:
  layers: 4
  hidden: 32
  dropout: 0.02609

readout:
  pooling: max

trainer:
  lr: 0.001198
  weight_decay: 0.0003812
  max_epochs: 600
  patience: 100
