# @package _global_
# Not from a paper: link prediction has a label for each edge, so it needs little regularization.
model:
  dropout: 0.0
