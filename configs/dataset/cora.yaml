# Planetoid citation graph: 2,708 papers in 7 classes, public split.
_target_: gnn_runner.data.planetoid.load_planetoid
graph: cora
normalize_features: true
split: null
folds: null
split_seed: null
label_features: false
