# @package _global_
# Chemprop's defaults with descriptors and an ensemble. No value was selected on this dataset.
defaults:
  - /recipe/presets/dmpnn_molecules@_global_
  - _self_

dataset:
  descriptors: true

readout:
  ensemble: 5
