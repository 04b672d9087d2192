# @package _global_
# Not from a paper: chosen on Cora's validation links. Without normalization, the biases dominate the embeddings.
model:
  dropout: 0.0
  norm: batch
