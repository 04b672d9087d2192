# @package _global_
# Not from a paper: GADBench's training settings (Tang et al. 2023), without its class weights.
model:
  dropout: 0.0

trainer:
  lr: 0.01
  weight_decay: 0.0
  max_epochs: 200
  patience: 50
  metric: pr_auc
