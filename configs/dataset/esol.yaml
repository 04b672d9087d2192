# @package _global_
# 1,128 molecules: aqueous solubility as log mol/L.
defaults:
  - freesolv
  - _self_

dataset:
  table: esol
