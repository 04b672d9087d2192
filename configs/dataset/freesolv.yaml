# @package _global_
# 642 molecules: hydration free energy in kcal/mol; random 80 / 10 / 10% split.
dataset:
  _target_: gnn_runner.data.moleculenet.load_moleculenet
  table: freesolv
  split: random
  folds: null
  split_seed: seed
  featurizer: basic
  bond_properties: true
  descriptors: false

readout:
  pooling: max
  width: 64

trainer:
  lr: 0.002
  weight_decay: 1.0e-4
  decayed: weights
  graphs_per_step: 32
