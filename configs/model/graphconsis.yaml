# GraphConsis: relation attention over neighbors that are sampled by the similarity of their features.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.GraphConsis
relation: auto
layers: 2
hidden: 64
samples: 10
threshold: 0.001
temperature: 1.0
normalize: true
dropout: 0.1
activation: relu
output_projection: true
symmetrize: false
