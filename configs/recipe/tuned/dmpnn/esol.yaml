# @package _global_
# The descriptors and the epoch count were selected on the molecules that are in no test set of splits 0 to 4.
defaults:
  - /recipe/presets/dmpnn_molecules@_global_
  - _self_

dataset:
  descriptors: true

readout:
  ensemble: 5

trainer:
  max_epochs: 150
