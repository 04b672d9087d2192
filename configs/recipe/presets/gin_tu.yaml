# @package _global_
# Errica et al. (2020), at one point of the grid that they search. Their GIN reads no edge features.
defaults:
  - /recipe/presets/gin_molecules@_global_
  - _self_

model:
  hidden: 32
  edge_features: false

trainer:
  graphs_per_step: 128
