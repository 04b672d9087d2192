# The options of every model that is a stack of convolutions. Each model sets its own activation.
residual: false
norm: none
pre_norm: false
feed_forward: false
hidden_dropout: 0.0
input_projection: false
input_bins: 0
output_projection: false
jumping_knowledge: none

# GIN's input_mlp adds a hidden layer that model.layers does not count.
_unused_keys_:
  - keys: [model.residual, model.norm, model.pre_norm, model.feed_forward]
    when: {layers: 1}
    without: [output_projection, jumping_knowledge, input_mlp]
    reason: has no hidden convolution
  - keys: [model.activation, model.hidden_dropout]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge, input_mlp]
    reason: has no hidden layer
  - keys: [model.residual]
    when: {residual: initial, layers: 2}
    without: [input_projection, output_projection, jumping_knowledge, input_mlp]
    reason: &single has only one hidden layer
  - {keys: [model.residual], when: {residual: initial, layers: 1}, without: [input_projection, input_mlp], reason: *single}
  - {keys: [model.output_projection], when: {jumping_knowledge: cat}, reason: &implied implies it}
  - {keys: [model.output_projection], when: {jumping_knowledge: max}, reason: *implied}
  - {keys: [model.output_projection], when: {jumping_knowledge: sum}, reason: *implied}
