# Synthetic, of any size: heavy-tailed degrees, 64 features and 8 classes.
_target_: gnn_runner.data.generated.load_generated
num_nodes: 170000
num_edges: 2300000
split: null
folds: null
split_seed: null
label_features: false
