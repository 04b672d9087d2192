# @package _global_
# The model of Gasteiger et al. (2019), trained as in PyG's citation benchmark, without early stopping.
trainer:
  lr: 0.01
  weight_decay: 5.0e-4
  max_epochs: 200
  patience: 200
