# @package _global_
# The architecture of Luo et al. (2024), who train for all epochs and keep the best validation score.
model:
  hidden: 64
  dropout: 0.0
  activation: relu
  residual: linear
  output_projection: true

trainer:
  patience: ${.max_epochs}
  keep: metric
