# LINQS citation graph: 19,717 papers, 44,338 directed citations; random 5 / 15 / 80% split.
_target_: gnn_runner.data.linqs.load_linqs
graph: pubmed
split: sparse
folds: null
split_seed: seed
normalize_features: true
label_features: false
