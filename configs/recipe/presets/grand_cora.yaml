# @package _global_
# Feng et al. (2020), with the early stopping rule of the authors' code.
model:
  order: 8
  input_dropout: 0.5
  dropout: 0.5
  norm: none

trainer:
  lr: 0.01
  weight_decay: 5.0e-4
  consistency_weight: 1.0
  consistency_samples: 4
  consistency_temperature: 0.5
  max_epochs: 5000
  patience: 200
  watch: either
  count_ties: true
