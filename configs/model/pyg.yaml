# Any PyG convolution, or a custom one as MODULE.CLASS, named by model.conv, with its arguments in model.args.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.PyGNetwork
conv: GATv2Conv
args: {}
layers: 2
hidden: 64
dropout: 0.5
activation: elu
# auto adds it only if the convolution cannot change the width or reads the initial features.
input_projection: auto
output_projection: true
edge_features: auto
symmetrize: true

_unused_keys_:
  - keys: [model.hidden]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
  - keys: [model.hidden, model.activation, model.hidden_dropout]
    when: {layers: 1, input_projection: auto, output_projection: false}
    without: [jumping_knowledge]
    reason: has no hidden layer
