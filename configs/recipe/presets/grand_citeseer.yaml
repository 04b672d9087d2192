# @package _global_
# Feng et al. (2020), with the early stopping rule of the authors' code.
model:
  order: 2
  input_dropout: 0.0
  dropout: 0.2
  norm: none

trainer:
  lr: 0.01
  weight_decay: 5.0e-4
  consistency_weight: 0.7
  consistency_samples: 2
  consistency_temperature: 0.3
  max_epochs: 5000
  patience: 200
  watch: either
  count_ties: true
