# @package _global_
# Five residual layers between linear projections, with half of the paper's width.
defaults:
  - /recipe/presets/gat_ppi@_global_
  - _self_

model:
  layers: 5
  hidden: 128
  skip: false
  residual: linear
  norm: batch
  activation: relu
  input_projection: true
  output_projection: true

trainer:
  graphs_per_step: 1
  scheduler: cosine
  max_epochs: 50
  watch: metric
  keep: metric
