# GeniePath: attention over neighbors and gates over depths. The default is the lazy variant with residuals.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.GeniePath
layers: 2
hidden: 64
lazy: true
score: tanh
dropout: 0.1
attention_dropout: 0.0
activation: tanh
residual: true
input_projection: linear
output_projection: true
symmetrize: true
