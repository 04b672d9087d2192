# @package _global_
# Chen et al. (2020), from the authors' code.
model:
  layers: 32
  hidden: 256
  alpha: 0.1
  theta: 0.6
  dropout: 0.7
  conv_weight_decay: 0.01

trainer:
  lr: 0.01
  weight_decay: 5.0e-4
  max_epochs: 1500
  patience: 100
