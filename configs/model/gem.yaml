# GEM, for accounts and their devices: it sums the neighbors of each relation, and learns a weight per relation.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.GEM
relation: auto
layers: 2
hidden: 64
aggregator: sum
attention: true
dropout: 0.1
activation: relu
norm: layer
residual: initial
input_projection: linear
output_projection: true
symmetrize: true
