# Synthetic: 1,500 accounts and 9,000 directed payments with edge features.
_target_: gnn_runner.data.demo.load_demo
split: null
folds: null
split_seed: null
label_features: false
