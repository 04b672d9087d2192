# @package _global_
# Not from a paper: the width and depth of DGL's example, and the learning rate and batch size of PyG's.
# Batch normalization decreased the validation loss fastest in the first epochs.
defaults:
  - /recipe/presets/ppi@_global_
  - _self_

model:
  layers: 3
  norm: batch

trainer:
  graphs_per_step: 1
  scheduler: cosine
