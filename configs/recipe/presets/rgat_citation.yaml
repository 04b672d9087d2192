# @package _global_
# Not from a paper: the usual dropout for citation graphs with few labels.
model:
  dropout: 0.5
