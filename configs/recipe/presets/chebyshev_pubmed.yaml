# @package _global_
# Kipf and Welling (2017).
defaults:
  - /recipe/presets/gcn_citation@_global_
  - _self_

# Selected from 2 and 3 on the validation set, which selects 2 on the other graphs.
model:
  order: 3
