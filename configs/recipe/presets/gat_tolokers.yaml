# @package _global_
# Not from a paper.
defaults:
  - /recipe/presets/tolokers@_global_
  - _self_

model:
  hidden: 16
  heads: 4
