# @package _global_
# A custom table of molecules: dataset.path, dataset.smiles and dataset.label.
dataset:
  _target_: gnn_runner.data.smiles.load_smiles
  path: null
  smiles: null
  id: null
  label: null
  features: null
  categories: null
  positive: null
  task: auto
  blank_label: null
  top_k: null
  split: auto
  folds: null
  split_seed: auto
  shares: [0.8, 0.1, 0.1]
  time: null
  val_from: null
  test_from: null
  featurizer: basic
  bond_properties: true
  descriptors: false
  na_values: null
  separator: null
  encoding: utf-8
  decimal: null

readout:
  pooling: max
  width: 64

trainer:
  lr: 0.002
  weight_decay: 1.0e-4
  decayed: weights
