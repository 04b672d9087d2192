# @package _global_
defaults:
  - /recipe/presets/gat_pubmed@_global_
  - _self_

model:
  heads: 4
  output_heads: 1
  dropout: 0.4379
  attention_dropout: 0.7963
  propagation_steps: 2
  propagation_alpha: 0.2893

trainer:
  lr: 0.0242
  weight_decay: 0.002443
  consistency_weight: 0.5
  consistency_temperature: 0.3331
  max_epochs: 500
