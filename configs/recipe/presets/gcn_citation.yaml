# @package _global_
# Kipf and Welling (2017), whose layers have no bias.
model:
  bias: false

trainer:
  lr: 0.01
  weight_decay: 5.0e-4
  decayed: first_layer
  max_epochs: 200
  patience: 10
