# @package _global_
# Not from a paper.
defaults:
  - /recipe/presets/table@_global_
  - _self_

# Each channel has this width, and a table has many channels, most of them rare.
model:
  hidden: 16
  self_loops: used
