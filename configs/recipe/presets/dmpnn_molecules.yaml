# @package _global_
# Yang et al. (2019), with the defaults of Chemprop 2.
dataset:
  featurizer: chemprop

model:
  layers: 3
  hidden: 300
  dropout: 0.0

readout:
  pooling: scaled_sum
  width: ${model.hidden}
  hidden: 300

trainer:
  lr: 1.0e-3
  weight_decay: 0.0
  scheduler: exponential
  warmup_epochs: 2
  min_lr: 1.0e-4
  graphs_per_step: 64
  max_epochs: 50
  patience: ${.max_epochs}
