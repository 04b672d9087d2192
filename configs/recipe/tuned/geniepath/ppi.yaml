# @package _global_
# The default recipe with a shorter schedule. In one run, validation micro-F1 rose by 0.002 from epoch 29 to 51.
defaults:
  - /recipe/presets/geniepath_ppi@_global_
  - _self_

trainer:
  max_epochs: 40
