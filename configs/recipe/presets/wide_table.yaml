# @package _global_
# Not from a paper: for models whose hidden width is not multiplied by heads or channels.
defaults:
  - /recipe/presets/table@_global_
  - _self_

model:
  hidden: 64
