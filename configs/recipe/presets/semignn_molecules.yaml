# @package _global_
# Not from a paper: the random-walk loss is for unlabelled nodes, and here each training graph has a label.
defaults:
  - /recipe/presets/molecules@_global_
  - _self_

model:
  walk_weight: 0.0
