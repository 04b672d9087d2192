# GATv2, whose ranking of a node's neighbors depends on the node. It reads edge features where there are any.
defaults:
  - gat
  - _self_

_target_: gnn_runner.nn.GATv2
share_weights: false
edge_features: auto
