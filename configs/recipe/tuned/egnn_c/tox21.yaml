# @package _global_
defaults:
  - /recipe/presets/egnn_molecules@_global_
  - _self_

dataset:
  descriptors: true

model:
  layers: 4
  hidden: 32
  dropout: 0.06853

readout:
  pooling: max

trainer:
  lr: 0.001374
  weight_decay: 4.808e-05
  max_epochs: 150
  patience: 25
  keep: metric
