# @package _global_
# Not from a paper: chosen on Cora's validation links. Without normalization, the biases dominate the embeddings.
model:
  layers: 4
  alpha: 0.5
  dropout: 0.0
  norm: batch
  activation: elu
