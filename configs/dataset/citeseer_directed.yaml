# LINQS citation graph: 3,312 papers, 4,715 directed citations; random 5 / 15 / 80% split.
_target_: gnn_runner.data.linqs.load_linqs
graph: citeseer
split: sparse
folds: null
split_seed: seed
normalize_features: true
label_features: false
