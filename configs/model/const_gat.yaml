# GAT with uniform attention over a node's edges.
defaults:
  - gat
  - _self_

_target_: gnn_runner.nn.ConstGAT

_unused_keys_:
  - {keys: [model.edge_features], reason: has no attention scores}
