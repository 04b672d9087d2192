# @package _global_
# Not from a paper: chosen on Cora's validation links. GRAND's initial weights give all embeddings a common
# offset, which dominates a dot product and cancels in the MLP decoder.
model:
  layers: 1
  node_dropout: 0.0

readout:
  decoder: mlp
