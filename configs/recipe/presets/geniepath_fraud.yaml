# @package _global_
# Not from a paper: GAT's score is one scalar per edge, whereas the tanh score is `hidden` tanh calls per edge.
defaults:
  - /recipe/presets/fraud@_global_
  - _self_

model:
  hidden: 32
  score: gat
