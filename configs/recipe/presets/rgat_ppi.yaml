# @package _global_
# Not from a paper: the same total width, split into 4 heads.
defaults:
  - /recipe/presets/ppi@_global_
  - _self_

model:
  hidden: 64
