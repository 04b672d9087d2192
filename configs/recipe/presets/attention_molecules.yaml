# @package _global_
# Not from a paper: the same total width, split into 4 heads.
defaults:
  - /recipe/presets/molecules@_global_
  - _self_

model:
  hidden: 16
  heads: 4
