# @package _global_
# Not from a paper: GADBench's width.
defaults:
  - /recipe/presets/fraud@_global_
  - _self_

model:
  hidden: 32
