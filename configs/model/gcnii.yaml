# Deep graph convolutional network with initial residual and identity mapping.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.GCNII
layers: 8
hidden: 64
alpha: 0.1
theta: 0.5
shared_weights: true
dropout: 0.5
conv_weight_decay: null
activation: relu
input_projection: true
output_projection: true
symmetrize: true
