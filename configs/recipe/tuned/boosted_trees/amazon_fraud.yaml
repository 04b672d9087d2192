# @package _global_
# Selected by AUPRC in a 4-fold cross-validation over the training and validation nodes: the aggregates, 1 or 2 hops,
# 63 or 255 bins, 4 to 15 leaves, 0.2 to 0.8 of the features, and 100 to 400 rounds. The difference mattered most.
# The number of rounds is fixed, because the validation set has only 65 positives.
model:
  trees: 250
  rate: 0.05
  leaves: 10
  features: 0.5
  bins: 63
  early_stopping_rounds: null
  aggregates: all
