# EGNN(C): convolution over doubly stochastic edge channels.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.EGNNC
layers: 2
hidden: 64
normalization: doubly_stochastic
channels: many
self_loops: true
dropout: 0.6
attention_dropout: ${.dropout}
activation: elu
symmetrize: false

_unused_keys_:
  - keys: [model.hidden]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
