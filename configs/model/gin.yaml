# Graph isomorphism network. Where the graph has edge features, its layers are those of GINE.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.GIN
layers: 2
hidden: 64
input_mlp: true
train_eps: false
edge_features: auto
dropout: 0.5
norm: batch
jumping_knowledge: cat
activation: relu
symmetrize: true
