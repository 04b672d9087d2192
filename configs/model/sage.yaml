# GraphSAGE; model.aggregator is mean or pool.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.Sage
layers: 2
hidden: 64
aggregator: mean
dropout: 0.5
activation: relu
symmetrize: true

_unused_keys_:
  # aggregator=pool uses the hidden width in every layer.
  - keys: [model.hidden]
    when: {layers: 1, aggregator: mean}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
