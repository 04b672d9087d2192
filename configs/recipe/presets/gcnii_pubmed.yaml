# @package _global_
# Chen et al. (2020), from the authors' code.
model:
  layers: 16
  hidden: 256
  alpha: 0.1
  theta: 0.4
  dropout: 0.5
  conv_weight_decay: 5.0e-4

trainer:
  lr: 0.01
  weight_decay: 5.0e-4
  max_epochs: 1500
  patience: 100
