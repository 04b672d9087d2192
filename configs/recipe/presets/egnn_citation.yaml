# @package _global_
# Gong and Cheng (2019), who use the same hyperparameters for their GCN and GAT baselines.
model:
  hidden: 64
  dropout: 0.6
  activation: elu

trainer:
  lr: 0.005
  weight_decay: 5.0e-4
  max_epochs: 10000
  patience: 100
