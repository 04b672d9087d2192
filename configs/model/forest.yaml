# Random forest on molecular fingerprints, or on node features and neighbor aggregates.
_target_: gnn_runner.training.trees.Forest
trees: 500
min_leaf: 1
features: auto
hops: auto
aggregates: [mean]
relation: auto
symmetrize: false
