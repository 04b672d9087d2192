# Later entries take precedence, and a key=value override takes precedence over all of them.
defaults:
  - _self_
  - dataset: demo
  - model: gat
  # dataset.task selects this file, and then replaces the dataset in the recipe's path.
  - task@_global_: null
  - recipe: paper
  - optional recipe@_global_: ${recipe}/${model}/${dataset}
  - trainer: null
  - executor: local
  - logger: null

seed: 0
runs: 1
out: outputs
name: null
tags: null

trainer:
  optimizer: adam
  lr: 0.005
  momentum: 0.9
  weight_decay: 5.0e-4
  decayed: all
  gradient_clip_norm: null
  scheduler: constant
  warmup_epochs: 0
  min_lr: 0.0
  scheduler_epochs: 50
  scheduler_factor: 0.5
  class_weights: false
  label_smoothing: 0.0
  consistency_weight: 0.0
  consistency_samples: 2
  consistency_temperature: 0.5
  init_from: null
  graphs_per_step: auto
  max_epochs: 1000
  patience: 100
  metric: auto
  watch: auto
  keep: auto
  count_ties: false
  score_test: true
  kernels: true
  prune: true
  sparse_inputs: true
  device: auto
  threads: auto
  checkpoint_seconds: 5.0
