# @package _global_
# Not from a paper: every dense feature is informative, so the GAT paper's dropout of 0.6 is too high.
model:
  dropout: 0.1
