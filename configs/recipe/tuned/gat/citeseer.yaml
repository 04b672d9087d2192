# @package _global_
defaults:
  - /recipe/presets/gat_citeseer@_global_
  - _self_

model:
  dropout: 0.5162
  attention_dropout: 0.5122

trainer:
  lr: 0.013
  weight_decay: 0.001707
  consistency_weight: 0.5
  consistency_temperature: 0.2602
  max_epochs: 1500
