# Any PyG dataset, also of HeteroData, named by dataset.source, with its arguments in dataset.args.
_target_: gnn_runner.data.pyg_source.load_pyg
source: null
args: {}
split: null
folds: null
split_seed: auto
task: auto
label_features: false
