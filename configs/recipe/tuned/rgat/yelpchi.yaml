# @package _global_
# Selected by validation AUPRC from 12 single runs: 64 to 1,024 bins, 1 or 2 layers, widths of 64 to 128, dropout up
# to 0.3, weight decay up to 0.6, and 10 to 50 epochs. The bins, the dropout and the number of epochs mattered most.
model:
  layers: 1
  hidden: 32
  heads: 3
  input_projection: true
  input_bins: 256
  output_projection: true
  residual: true
  norm: layer
  feed_forward: true
  activation: relu
  dropout: 0.3
  hidden_dropout: 0.1
  attention_dropout: 0.0

trainer:
  batch_size: 512
  fanout: 4
  optimizer: adamw
  lr: 0.01
  weight_decay: 0.4
  scheduler: cosine
  max_epochs: 50
  metric: pr_auc
