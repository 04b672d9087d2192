# @package _global_
# The descriptors and the epoch count were selected on the molecules that are in no test set of splits 0 to 4.
defaults:
  - /recipe/tuned/dmpnn/lipophilicity@_global_
  - _self_

trainer:
  max_epochs: 150
