# @package _global_
# Not from a paper: as presets/links, with a hidden layer that is wider than the embeddings.
model:
  hidden: 64
  dropout: 0.0
