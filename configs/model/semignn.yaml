# SemiGNN: attention within each relation and over the relations, with a random-walk loss.
defaults:
  - shared/stack@_here_
  - _self_

_target_: gnn_runner.nn.SemiGNN
relation: auto
layers: 2
hidden: 32
view_layers: 2
walk_weight: 0.1
walk_length: 3
negatives: 3
dropout: 0.1
activation: null
output_projection: true
symmetrize: false

_unused_keys_:
  - {keys: [model.walk_length, model.negatives], when: {walk_weight: 0}, reason: has no random-walk loss}
