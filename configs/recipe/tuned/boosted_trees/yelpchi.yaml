# @package _global_
# Selected by validation AUPRC, changing one option at a time, with one run each: the aggregates, 1 or 2 hops,
# 63 to 4,095 bins, 15 to 127 leaves, and 0.08 to 0.4 of the features. The bins mattered most. A second hop,
# or 4,095 bins, adds about 0.2 points and takes several times as long.
model:
  trees: 5000
  rate: 0.05
  leaves: 31
  features: 0.2
  bins: 1023
  early_stopping_rounds: 100
