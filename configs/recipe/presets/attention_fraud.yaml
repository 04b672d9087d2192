# @package _global_
# Not from a paper: GADBench's width, in four heads.
defaults:
  - /recipe/presets/fraud@_global_
  - _self_

model:
  hidden: 8
  heads: 4
