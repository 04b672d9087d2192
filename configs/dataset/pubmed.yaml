# Planetoid citation graph: 19,717 papers in 3 classes, public split.
_target_: gnn_runner.data.planetoid.load_planetoid
graph: pubmed
normalize_features: true
split: null
folds: null
split_seed: null
label_features: false
