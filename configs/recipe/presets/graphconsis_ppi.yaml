# @package _global_
# Not from a paper: embeddings of unit length would limit the size of the 121 logits.
defaults:
  - /recipe/presets/ppi@_global_
  - _self_

model:
  normalize: false
