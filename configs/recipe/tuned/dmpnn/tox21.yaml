# @package _global_
# Chemprop 1's epoch count, and the epoch with the best validation AUC. No value was selected on this dataset.
defaults:
  - /recipe/presets/dmpnn_molecules@_global_
  - _self_

dataset:
  descriptors: true

readout:
  ensemble: 5

trainer:
  max_epochs: 30
  keep: metric
