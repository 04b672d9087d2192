# @package _global_
# Not from a paper: these graphs have no device nodes, and degrees in the thousands, so neighbors are averaged.
defaults:
  - /recipe/presets/fraud@_global_
  - _self_

model:
  hidden: 32
  aggregator: mean
