# @package _global_
# 1,113 proteins: enzyme or not; ten folds.
defaults:
  - nci1
  - _self_

dataset:
  graphs: proteins
