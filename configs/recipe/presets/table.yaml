# @package _global_
# Not from a paper: a table has few columns, and each of them is informative.
model:
  dropout: 0.1
