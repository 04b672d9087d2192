# EGNN(A): attention over edge channels that adapt from layer to layer.
defaults:
  - egnn_c
  - _self_

_target_: gnn_runner.nn.EGNNA
adaptive: true
support: exact

_unused_keys_:
  - keys: [model.adaptive]
    when: {layers: 1}
    reason: has no second layer
