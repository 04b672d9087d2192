# @package _global_
# Not from a paper: dropout on one-hot atom features would zero the element of an atom.
model:
  hidden: 64
  dropout: 0.0
