# LINQS citation graph: 2,708 papers, 5,429 directed citations; random 5 / 15 / 80% split.
_target_: gnn_runner.data.linqs.load_linqs
graph: cora
split: sparse
folds: null
split_seed: seed
normalize_features: true
label_features: false
