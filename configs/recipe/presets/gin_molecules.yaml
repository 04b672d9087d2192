# @package _global_
# Errica et al. (2020): their architecture and optimizer, at one point of the grid that they search.
model:
  layers: 4
  hidden: 64
  input_mlp: true
  norm: batch
  jumping_knowledge: cat
  dropout: 0.0

readout:
  pooling: sum
  width: ${model.hidden}

trainer:
  lr: 0.01
  weight_decay: 0.0
  scheduler: step
  scheduler_epochs: 50
  scheduler_factor: 0.5
  max_epochs: 1000
  patience: 500
