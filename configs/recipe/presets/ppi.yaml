# @package _global_
# Not from a paper: the defaults, chosen for a few hundred labels, are too narrow and too regularised for PPI.
model:
  hidden: 256
  dropout: 0.0
