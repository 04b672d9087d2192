# Relational GAT, for typed edges; model.softmax is within (WIRGAT) or across (ARGAT) relations.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.RGAT
relation: auto
softmax: within
layers: 2
hidden: 8
heads: 4
dropout: 0.3
attention_dropout: ${.dropout}
activation: elu
symmetrize: false

_unused_keys_:
  - keys: [model.hidden]
    when: {layers: 1}
    without: [input_projection, output_projection, jumping_knowledge]
    reason: has no hidden layer
