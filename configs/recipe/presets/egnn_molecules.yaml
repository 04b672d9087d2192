# @package _global_
# Gong and Cheng (2019).
model:
  hidden: 16
  dropout: 0.0
  self_loops: used

readout:
  pooling: max
  width: 16

trainer:
  lr: 5.0e-4
  weight_decay: 1.0e-4
  decayed: weights
  max_epochs: 5000
  patience: 200
