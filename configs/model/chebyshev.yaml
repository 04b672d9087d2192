# Chebyshev polynomial filters.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.Chebyshev
layers: 2
hidden: 16
order: 2
dropout: 0.5
bias: true
activation: relu
symmetrize: true

_unused_keys_:
  - keys: [model.hidden]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
