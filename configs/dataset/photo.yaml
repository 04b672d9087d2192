# Amazon co-purchase graph: 7,650 products in 8 classes, random 60 / 20 / 20% split.
_target_: gnn_runner.data.photo.load_photo
split: random
folds: null
split_seed: seed
normalize_features: true
label_features: false
