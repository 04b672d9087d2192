# @package _global_
# Selected by validation AUPRC from three single runs, with 16 to 256 bins. The validation set has only 65 positives.
defaults:
  - /recipe/tuned/rgat/yelpchi@_global_
  - _self_

model:
  heads: 2
  input_bins: 64
  dropout: 0.1

trainer:
  batch_size: 128
  lr: 0.005
  max_epochs: 30
