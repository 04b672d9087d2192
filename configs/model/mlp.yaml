# Multi-layer perceptron: the baseline that ignores the edges.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.MLP
layers: 2
hidden: 64
dropout: 0.5
activation: relu

_unused_keys_:
  - keys: [model.hidden]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
  - keys: [model.symmetrize, trainer.fanout]
    reason: has no neighbors
