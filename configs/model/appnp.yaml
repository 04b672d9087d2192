# Perceptron followed by personalized PageRank.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.APPNP
layers: 2
hidden: 64
order: 10
alpha: 0.1
dropout: 0.5
activation: relu
symmetrize: true

_unused_keys_:
  - keys: [model.hidden]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
