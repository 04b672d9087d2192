# @package _global_
# The GAT baseline of Gong and Cheng (2019), with one head.
defaults:
  - /recipe/presets/egnn_citation@_global_
  - _self_

model:
  heads: 1
