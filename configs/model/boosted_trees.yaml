# Gradient-boosted trees on the same inputs as forest.
_target_: gnn_runner.training.trees.BoostedTrees
trees: 1000
rate: 0.05
leaves: 31
min_leaf: 20
features: 0.5
bins: 255
early_stopping_rounds: 20
hops: auto
aggregates: [mean]
relation: auto
symmetrize: false
