# @package _global_
# 188 compounds with bond types: mutagenic or not; ten folds.
defaults:
  - nci1
  - _self_

dataset:
  graphs: mutag
