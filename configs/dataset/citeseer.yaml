# Planetoid citation graph: 3,327 papers in 6 classes, public split.
_target_: gnn_runner.data.planetoid.load_planetoid
graph: citeseer
normalize_features: true
split: null
folds: null
split_seed: null
label_features: false
