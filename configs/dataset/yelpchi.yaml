# @package _global_
# 45,954 hotel and restaurant reviews, labelled by Yelp's spam filter; three relations.
dataset:
  _target_: gnn_runner.data.fraud.load_fraud
  graph: yelpchi
  split: null
  folds: null
  split_seed: null
  label_features: false
