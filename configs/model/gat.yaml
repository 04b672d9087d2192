# Graph attention network.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.GAT
layers: 2
hidden: 8
heads: 8
concat: true
output_heads: 1
dropout: 0.1
attention_dropout: ${.dropout}
skip: false
edge_features: false
propagation_steps: 0
propagation_alpha: 0.1
activation: elu
symmetrize: true

_unused_keys_:
  - keys: [model.hidden, model.heads, model.concat]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
  - {keys: [model.propagation_alpha], when: {propagation_steps: 0}, reason: does not propagate its outputs}
  - {keys: [model.output_heads], when: {output_projection: true}, reason: &linear has a linear output layer}
  - {keys: [model.output_heads], when: {jumping_knowledge: cat}, reason: *linear}
  - {keys: [model.output_heads], when: {jumping_knowledge: max}, reason: *linear}
  - {keys: [model.output_heads], when: {jumping_knowledge: sum}, reason: *linear}
