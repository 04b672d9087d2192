# @package _global_
# Hyperparameters that were selected on validation. They exist for the pairs in tuned/MODEL/DATASET.yaml.
