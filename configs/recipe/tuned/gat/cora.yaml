# @package _global_
defaults:
  - /recipe/presets/gat_cora@_global_
  - _self_

model:
  dropout: 0.7749
  attention_dropout: 0.2504
  propagation_steps: 2
  propagation_alpha: 0.3179

trainer:
  lr: 0.01583
  weight_decay: 0.0002236
  consistency_weight: 2.0
  consistency_temperature: 0.612
  max_epochs: 1500
