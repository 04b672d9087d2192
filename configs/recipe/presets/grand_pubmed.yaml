# @package _global_
# Feng et al. (2020), with the early stopping rule of the authors' code.
model:
  order: 5
  input_dropout: 0.6
  dropout: 0.8
  norm: batch

trainer:
  lr: 0.2
  weight_decay: 5.0e-4
  consistency_weight: 1.0
  consistency_samples: 4
  consistency_temperature: 0.2
  max_epochs: 5000
  patience: 100
  watch: either
  count_ties: true
