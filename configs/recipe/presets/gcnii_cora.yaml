# @package _global_
# Chen et al. (2020), from the authors' code.
model:
  layers: 64
  hidden: 64
  alpha: 0.1
  theta: 0.5
  dropout: 0.6
  conv_weight_decay: 0.01

trainer:
  lr: 0.01
  weight_decay: 5.0e-4
  max_epochs: 1500
  patience: 100
